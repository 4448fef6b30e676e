//! Reads a CSV file as people save it, or says what to change. Nothing here involves rankwise.

use std::{fs, io, path::Path};

use crate::data::{Data, Row};

/// Beyond this, sums of squares could overflow.
const LARGEST: f64 = 1e100;

type Result<T> = std::result::Result<T, String>;

struct Line {
    number: usize,
    cells: Vec<String>,
}

/// Predicts the column named `label`, or else the last, from all other columns that vary.
pub fn read(path: &Path, label: Option<&str>) -> Result<Data> {
    let text = fs::read_to_string(path).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => "this is not UTF-8 text; save it as \"CSV UTF-8\"".into(),
        _ => error.to_string(),
    })?;
    let mut lines = table(&text)?;
    let (names, label) = take_header(&mut lines, label)?;
    let classes = classes(&lines, label)?;

    let row = |line: &Line| Row { features: vec![], is_positive: line.cells[label] == classes[1] };
    let mut data = Data { names: vec![], rows: lines.iter().map(row).collect(), classes };
    for (column, name) in names.into_iter().enumerate().filter(|&(column, _)| column != label) {
        // What never changes teaches nothing, so it need not be a number.
        if lines.iter().all(|line| line.cells[column] == lines[0].cells[column]) {
            continue;
        }
        let values = lines.iter().map(|line| feature(line, column, &name));
        let values = values.collect::<Result<Vec<_>>>()?;
        if values.iter().any(|&value| value != values[0]) {
            data.names.push(name);
            data.rows.iter_mut().zip(values).for_each(|(row, value)| row.features.push(value));
        }
    }
    if data.names.is_empty() {
        return Err("no column but the label varies; add one to learn from".into());
    }
    Ok(data)
}

/// The lines and columns that are not blank: at least one line, and all equally wide.
fn table(text: &str) -> Result<Vec<Line>> {
    // One kind of line end keeps the line numbers right.
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    // Commas also occur inside numbers and names, so they lose a tie.
    let delimiter = b",;\t".iter().max_by_key(|&&delimiter| {
        split(&text, delimiter).take(20).flatten().filter(|line| line.cells.len() > 1).count()
    });
    let mut lines = split(&text, *delimiter.unwrap_or(&b',')).collect::<Result<Vec<_>>>()?;
    let first = lines.first().ok_or("the file is empty; it needs rows like 1.5,20,yes")?;
    let width = |line: &Line| line.cells.iter().rposition(|cell| !cell.is_empty()).unwrap_or(0) + 1;
    let columns = width(first);
    if let Some(line) =
        lines.iter().find(|line| width(line) > columns || line.cells.len() < columns)
    {
        return Err(format!(
            "line {} has {} values, {:?}, but line {} has {columns}; give each row the same \
             columns, and delete titles and notes",
            line.number,
            width(line),
            line.cells[..width(line)].join(" | "),
            first.number,
        ));
    }
    lines.iter_mut().for_each(|line| line.cells.truncate(columns));
    for column in (0..columns).rev() {
        if lines.iter().all(|line| line.cells[column].is_empty()) {
            lines.iter_mut().for_each(|line| drop(line.cells.remove(column)));
        }
    }
    match &lines[0] {
        Line { number, cells } if cells.len() < 2 => Err(format!(
            "line {number} has only {:?}; separate columns with commas, semicolons or tabs",
            cells[0]
        )),
        _ => Ok(lines),
    }
}

fn split(text: &str, delimiter: u8) -> impl Iterator<Item = Result<Line>> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    let lines = builder.from_reader(text.as_bytes()).into_records().map(|record| {
        let record = record.map_err(|error| error.to_string())?;
        // A record's position is that of the empty lines before it.
        let number = record.position().map_or(0, |start| {
            let empty = text.bytes().skip(start.byte() as usize).take_while(|&byte| byte == b'\n');
            start.line() as usize + empty.count()
        });
        // The parser leaves quotes that follow a space.
        let cells = record.iter().map(|cell| cell.trim().trim_matches('"').trim().into()).collect();
        Ok(Line { number, cells })
    });
    lines.filter(|line| !line.as_ref().is_ok_and(|line| line.cells.iter().all(String::is_empty)))
}

/// The columns' names, and which is the label. The first line is removed unless it is data.
fn take_header(lines: &mut Vec<Line>, label: Option<&str>) -> Result<(Vec<String>, usize)> {
    let Line { number, cells } = &lines[0];
    let last = cells.len() - 1;
    let is_number = |cell: &String| cell.replace(',', ".").parse::<f64>().is_ok();
    let label = match (label, cells.iter().find(|cell| is_number(cell))) {
        (Some(name), _) => match cells.iter().filter(|cell| *cell == name).count() {
            1 => cells.iter().take_while(|cell| *cell != name).count(),
            count => {
                return Err(format!(
                    "line {number} has {count} columns named {name:?}; give --label a name that \
                     occurs once in {cells:?}"
                ));
            }
        },
        (None, None) => last,
        (None, Some(_)) if cells[..last].iter().all(is_number) => {
            return Ok((
                (1..=cells.len()).map(|column| format!("column {column}")).collect(),
                last,
            ));
        }
        (None, Some(_)) => {
            return Err(format!(
                "line {number} mixes names and numbers, {cells:?}; if it is the header, name the \
                 column to predict with --label, and if not, add a header"
            ));
        }
    };
    // Often it holds row numbers, which give the label away in a sorted file.
    if let Some(column) = cells.iter().position(String::is_empty) {
        return Err(format!("line {number}: column {} has no name; name or delete it", column + 1));
    }
    Ok((lines.remove(0).cells, label))
}

/// The label's two values, sorted so that the order of the rows does not matter.
fn classes(lines: &[Line], label: usize) -> Result<[String; 2]> {
    let mut seen = Vec::new();
    for Line { number, cells } in lines {
        let value = &cells[label];
        if value.is_empty() || value.contains('\n') {
            return Err(format!(
                "line {number}: the label is missing or its quote is not closed; correct it, or \
                 name another column with --label"
            ));
        }
        if !seen.iter().any(|(known, _)| *known == value) {
            seen.push((value, number));
        }
        if let [(a, a_line), (b, b_line), _] = seen[..] {
            return Err(format!(
                "line {number}: {value:?} is a third label, after {a:?} on line {a_line} and {b:?} \
                 on line {b_line}; keep to two, or name another column with --label"
            ));
        }
    }
    match seen[..] {
        [(a, _), (b, _)] => Ok([a.min(b).clone(), a.max(b).clone()]),
        [(only, _)] => Err(format!(
            "every label is {only:?}; add rows of a second class, or name another column with --label"
        )),
        _ => Err("there is only a header; add rows below it".into()),
    }
}

fn feature(line: &Line, column: usize, name: &str) -> Result<f64> {
    let cell = &line.cells[column];
    let problem = match cell.parse::<f64>() {
        Ok(value) if value.abs() <= LARGEST => return Ok(value),
        Ok(value) if value.is_finite() => "too large; scale the column down",
        _ => "not a number; write it like -1234.5, or delete its row or column",
    };
    Err(format!("line {}: {cell:?} in {name:?} is {problem}", line.number))
}
