//! The flags that name a program to simulate.

use std::{ffi::OsString, str::FromStr};

use crate::cli::{Failure, Outcome};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Have a program that was built against MPICH load our MPI library instead
    #[arg(long, requires = "program")]
    pub mpi: bool,
    /// Run this rank of the program under a debugger, which gets the terminal
    #[arg(long, value_name = "RANK", requires = "program")]
    pub debug: Option<usize>,
    /// The command to which that rank's is appended
    #[arg(
        long,
        value_name = "COMMAND",
        requires = "debug",
        default_value = "gdb -q -return-child-result --args"
    )]
    pub debugger: String,
    /// A program and its arguments, of which each rank is a process
    #[arg(last = true, value_name = "PROGRAM")]
    pub program: Vec<OsString>,
}

/// What a command is to work on.
pub enum Subject<T> {
    BuiltIn(Vec<T>),
    Program,
}

impl Arguments {
    /// `named` is what stands before `--`. The same names may also stand behind it.
    pub fn subject<T: FromStr>(&self, named: impl IntoIterator<Item = T>) -> Outcome<Subject<T>> {
        let mut named = Vec::from_iter(named);
        let parsed = self.program.iter().map(|word| word.to_str()?.parse().ok());
        match parsed.collect::<Option<Vec<T>>>().filter(|_| !self.mpi && self.debug.is_none()) {
            Some(more) => named.extend(more),
            None if named.is_empty() => return Ok(Subject::Program),
            None => return Err(Failure::Usage("give a collective or a program, not both".into())),
        }
        Ok(Subject::BuiltIn(named))
    }
}
