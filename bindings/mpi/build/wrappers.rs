//! Writes the exported functions, which convert their arguments and report errors.

use crate::table::{Form, Function, Parameter, Table, rust_type};

pub fn generate(table: &Table) -> String {
    let unsupported = table.unsupported.iter().map(|(name, comm)| unsupported(name, *comm));
    table.functions.iter().map(wrapper).chain(unsupported).collect()
}

fn wrapper(function: &Function) -> String {
    let Function { name, path, flags, is_large, .. } = function;
    let parameters = function.parameters();
    let declared = parameters.iter().map(|one| (one.name().into(), one.rust_type(*is_large)));
    let returns = rust_type(&function.returns);
    if function.returns != "int" {
        let names: Vec<&str> = parameters.iter().map(Parameter::name).collect();
        return export(
            name,
            declared.collect(),
            returns,
            &format!("crate::{path}({})", names.join(", ")),
        );
    }
    let argument =
        |parts: &Vec<Parameter>| match &Vec::from_iter(parts.iter().map(Parameter::name))[..] {
            [] => is_large.to_string(),
            [only] => converted(only),
            several => format!("from_c(({}), {:?})?", several.join(", "), several[0]),
        };
    let arguments: Vec<String> = function.arguments.iter().map(argument).collect();
    let mut call = format!("crate::{path}({})", arguments.join(", "));
    if flags.contains('k') {
        call = format!("skip_on_error(comm, #[inline(always)] || {call})");
    }
    let call = match function.form {
        Form::Plain => call,
        Form::Blocking if flags.contains('s') => format!("{call}?.run({})", converted("status")),
        Form::Blocking => format!("{call}?.run(Statuses::IGNORED)"),
        Form::NonBlocking => format!("{call}?.start({})", converted("request")),
        Form::Persistent if flags.contains(['k', 'n']) => {
            format!("{call}?.persist_collective({}, {})", converted("info"), converted("request"))
        }
        Form::Persistent => format!("{call}?.persist({})", converted("request")),
    };
    let call = match (function.form, path.rsplit("::").next().unwrap_or(path)) {
        (Form::Blocking, own) if flags.contains('f') => {
            tried_first(own, arguments, flags.contains('s').then_some("status"), &call)
        }
        (Form::NonBlocking, own) if flags.contains('g') => {
            tried_first(&format!("i{own}"), arguments, Some("request"), &call)
        }
        _ => call,
    };
    let comm = parameters
        .iter()
        .find(|one| one.is_communicator())
        .map_or("MPI_COMM_NULL", Parameter::name);
    let needs_init = !flags.contains('a');
    let body =
        format!("enter({name:?}, {comm}, {needs_init}, #[inline(always)] || unsafe {{ {call} }})");
    export(name, declared.collect(), returns, &body)
}

/// `general`, unless the function `direct` has made the call.
fn tried_first(
    direct: &str,
    mut arguments: Vec<String>,
    last: Option<&str>,
    general: &str,
) -> String {
    arguments.extend(last.map(converted));
    let arguments = arguments.join(", ");
    let attempt =
        format!("attempt(#[inline(always)] || Ok(crate::calls::direct::{direct}({arguments})))");
    format!("match {attempt} {{ Some(result) => result, None => out_of_line(|| {general}) }}")
}

fn converted(name: &str) -> String {
    format!("from_c({name}, {name:?})?")
}

/// The caller passes more arguments than it declares, which C's calling conventions allow.
fn unsupported(name: &str, comm: Option<usize>) -> String {
    let before = (0..comm.unwrap_or(0)).map(|index| (format!("_{index}"), "usize".into()));
    let declared = before.chain(comm.map(|_| ("comm".into(), "c_int".into())));
    let comm = comm.map_or("MPI_COMM_NULL", |_| "comm");
    export(name, declared.collect(), "c_int", &format!("unsupported({name:?}, {comm})"))
}

/// Under its own name and that of the profiling interface. Neither calls the other, so a tool may replace one.
fn export(name: &str, parameters: Vec<(String, String)>, returns: &str, body: &str) -> String {
    let names = Vec::from_iter(parameters.iter().map(|(name, _)| name.as_str())).join(", ");
    let declared =
        Vec::from_iter(parameters.iter().map(|(name, rust)| format!("{name}: {rust}"))).join(", ");
    let signature =
        |name: String| format!("unsafe extern \"C-unwind\" fn {name}({declared}) -> {returns}");
    let symbol = |prefix| {
        let signature = signature(format!("{prefix}{name}"));
        format!("#[unsafe(no_mangle)] {signature} {{ unsafe {{ body_of_{name}({names}) }} }}\n")
    };
    format!(
        "#[inline(never)] {} {{ {body} }}\n{}{}",
        signature(format!("body_of_{name}")),
        symbol(""),
        symbol("P")
    )
}
