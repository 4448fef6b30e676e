//! Reads `functions.txt`, whose head describes its format.

const HANDLES: [&str; 10] =
    ["Comm", "Errhandler", "Group", "Info", "Message", "Op", "Request", "Session", "Type", "Win"];

#[derive(Default)]
pub struct Table {
    pub functions: Vec<Function>,
    /// Each name, with the position of its communicator among the arguments.
    pub unsupported: Vec<(String, Option<usize>)>,
}

/// One form of one line.
#[derive(Clone)]
pub struct Function {
    pub name: String,
    pub returns: String,
    /// The Rust function that implements it.
    pub path: String,
    pub flags: String,
    pub is_large: bool,
    /// Each becomes one argument in Rust. One without parameters stands for `is_large`.
    pub arguments: Vec<Vec<Parameter>>,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// It is no communication that has several forms.
    Plain,
    Blocking,
    NonBlocking,
    Persistent,
}

/// As C declares it, with `COUNT`, `DISP` and `ADDR` still standing for their types.
#[derive(Clone)]
pub struct Parameter(String);

impl Table {
    pub fn parse(text: &str) -> Self {
        let (mut table, mut module, mut aliases) = (Self::default(), "", Vec::new());
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if let Some(heading) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                module = heading;
            } else if line.starts_with('$') {
                aliases.extend(line.split_once(" = "));
            } else if module == "unsupported" {
                line.split_whitespace().for_each(|word| table.add_unsupported(word));
            } else {
                let line = aliases
                    .iter()
                    .fold(line.into(), |line: String, (alias, text)| line.replace(alias, text));
                let lines = match line.strip_prefix('*') {
                    Some(rest) => HANDLES.map(|kind| format!("{kind}{rest}")).into(),
                    None => vec![line],
                };
                table
                    .functions
                    .extend(lines.iter().flat_map(|line| Function::parse(line, module).forms()));
            }
        }
        table
    }

    fn add_unsupported(&mut self, word: &str) {
        let (word, comm) =
            word.split_once('@').map_or((word, None), |(word, at)| (word, at.parse().ok()));
        let name = prefixed(word.trim_end_matches('+'));
        self.unsupported.extend(word.ends_with('+').then(|| (format!("{name}_c"), comm)));
        self.unsupported.push((name, comm));
    }
}

impl Function {
    fn parse(line: &str, module: &str) -> Self {
        let (head, parameters) =
            line.rsplit_once(':').unwrap_or_else(|| panic!("no colon in {line:?}"));
        let (head, returns) = head.split_once(" -> ").unwrap_or((head, "int"));
        let (head, target) =
            head.split_once(" = ").map_or((head, None), |(head, target)| (head, Some(target)));
        let (name, flags) = head.split_once(' ').unwrap_or((head, ""));
        let name = prefixed(name);
        let own = name.split_once('_').map(|(_, rest)| rest.to_lowercase()).unwrap_or_default();
        let argument = |text: &str| {
            let declarations = text.split(" & ").map(str::trim).filter(|&text| text != "LARGE");
            declarations.map(|text| Parameter(text.into())).collect()
        };
        Self {
            name,
            returns: returns.into(),
            path: format!("{module}::{}", target.unwrap_or(&own)),
            flags: flags.into(),
            is_large: false,
            arguments: parameters
                .split(',')
                .filter(|text| !text.trim().is_empty())
                .map(argument)
                .collect(),
            form: if flags.contains(['i', 'p']) { Form::Blocking } else { Form::Plain },
        }
    }

    fn forms(self) -> Vec<Self> {
        let in_form = |form, name| Self { form, name, ..self.clone() };
        let mut forms = vec![self.clone()];
        if self.flags.contains('i') {
            forms.push(in_form(
                Form::NonBlocking,
                format!("MPI_I{}", self.name[4..].to_lowercase()),
            ));
        }
        if self.flags.contains('p') {
            forms.push(in_form(Form::Persistent, format!("{}_init", self.name)));
        }
        let large = |small: &Self| Self {
            name: format!("{}_c", small.name),
            is_large: true,
            ..small.clone()
        };
        let large: Vec<Self> =
            forms.iter().filter(|_| self.flags.contains('c')).map(large).collect();
        [forms, large].concat()
    }

    /// Those of its line, and then those of its form.
    pub fn parameters(&self) -> Vec<Parameter> {
        let added: &[&str] = match self.form {
            Form::Blocking if self.flags.contains('s') => &["MPI_Status *status"],
            Form::Plain | Form::Blocking => &[],
            Form::Persistent if self.flags.contains(['k', 'n']) => {
                &["MPI_Info info", "MPI_Request *request"]
            }
            Form::NonBlocking | Form::Persistent => &["MPI_Request *request"],
        };
        self.arguments
            .concat()
            .into_iter()
            .chain(added.iter().map(|&text| Parameter(text.into())))
            .collect()
    }

    /// For `mpi.h`, under both names. MPICH's private functions have none.
    pub fn prototypes(&self) -> String {
        let parameters: Vec<String> =
            self.parameters().iter().map(|one| one.in_c(self.is_large)).collect();
        let parameters = if parameters.is_empty() { "void".into() } else { parameters.join(", ") };
        let Self { returns, name, .. } = self;
        match name.starts_with("MPII_") {
            true => String::new(),
            false => format!("{returns} {name}({parameters});\n{returns} P{name}({parameters});\n"),
        }
    }
}

impl Parameter {
    pub fn name(&self) -> &str {
        let before_brackets = self.0.split('[').next().unwrap_or_default();
        before_brackets.rsplit([' ', '*']).next().unwrap_or_default()
    }

    pub fn is_communicator(&self) -> bool {
        self.0.starts_with("MPI_Comm ") && !self.0.contains('*')
    }

    pub fn in_c(&self, is_large: bool) -> String {
        let types = match is_large {
            true => [("COUNT", "MPI_Count"), ("DISP", "MPI_Aint"), ("ADDR", "MPI_Count")],
            false => [("COUNT", "int"), ("DISP", "int"), ("ADDR", "MPI_Aint")],
        };
        types.iter().fold(self.0.clone(), |text, (word, c_type)| text.replace(word, c_type))
    }

    pub fn rust_type(&self, is_large: bool) -> String {
        let declaration = self.in_c(is_large);
        let base = declaration.trim_start_matches("const ").split(' ').next().unwrap_or_default();
        match declaration.matches('*').count() + usize::from(declaration.contains('[')) {
            0 => rust_type(base).into(),
            1 => format!("*mut {}", rust_type(base)),
            _ => "*mut c_void".into(),
        }
    }
}

pub fn rust_type(c_type: &str) -> &'static str {
    match c_type {
        "MPI_Aint" | "MPI_Count" => "i64",
        "MPI_Status" | "MPI_F08_status" => "Status",
        "double" => "f64",
        "char" => "c_char",
        _ if c_type == "void" || c_type.contains("_function") => "c_void",
        _ => "c_int",
    }
}

fn prefixed(name: &str) -> String {
    if name.starts_with("MPI") { name.into() } else { format!("MPI_{name}") }
}
