//! Reads `constants.txt`.

/// The constants as Rust, and as C.
pub fn translate(text: &str) -> (String, String) {
    let (mut rust, mut c, mut c_type) = (String::new(), String::new(), "int");
    let mut classes = String::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        if let Some(heading) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            c_type = heading;
            continue;
        }
        for (name, value) in line.split_whitespace().filter_map(|word| word.split_once('=')) {
            let name = if name.starts_with("MPI") { name.into() } else { format!("MPI_{name}") };
            rust += &match c_type.ends_with('*') {
                true => format!("pub const {name}: usize = {value}_isize as usize;\n"),
                false => format!("pub const {name}: c_int = {value}_i64 as c_int;\n"),
            };
            if name.contains("_ERR_") || name == "MPI_SUCCESS" {
                classes += &format!("({name}, {name:?}),");
            }
            // Programs test plain numbers, such as the version, in the preprocessor.
            let cast = if c_type == "int" { String::new() } else { format!("({c_type})") };
            c += &format!("#define {name} ({cast}{value})\n");
        }
    }
    (format!("{rust}pub const ERROR_CLASSES: &[(c_int, &str)] = &[{classes}];\n"), c)
}
