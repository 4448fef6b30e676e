//! Passes on what ranks write, in the order in which they run.

use std::{
    collections::VecDeque,
    io::{self, Write},
    mem,
};

use indicatif::ProgressBar;

/// Of a run that is one of many, only so much of the end is kept.
const MOST_KEPT_BYTES: usize = 1 << 20;

pub struct Output {
    pub bar: ProgressBar,
    /// That of the run at hand, unless it is passed on at once.
    kept: Option<Kept>,
    is_in_a_line: [bool; 2],
}

#[derive(Default)]
struct Kept {
    /// Each with the number of its stream.
    pieces: VecDeque<(usize, Vec<u8>)>,
    total: usize,
}

impl Output {
    pub fn new(bar: ProgressBar, is_kept: bool) -> Self {
        Self { bar, kept: is_kept.then(Default::default), is_in_a_line: [false; 2] }
    }

    pub fn forget(&mut self) {
        self.kept.iter_mut().for_each(|kept| *kept = Default::default());
    }

    pub fn write(&mut self, stream: usize, bytes: Vec<u8>) -> io::Result<()> {
        let Some(Kept { pieces, total }) = &mut self.kept else {
            self.is_in_a_line[stream] = !bytes.ends_with(b"\n");
            return self.bar.suspend(|| match stream {
                0 => io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush()),
                _ => io::stderr().write_all(&bytes),
            });
        };
        *total += bytes.len();
        pieces.push_back((stream, bytes));
        while let Some((_, oldest)) =
            pieces.pop_front_if(|(_, it)| *total - it.len() > MOST_KEPT_BYTES)
        {
            *total -= oldest.len();
        }
        Ok(())
    }

    /// Passes on what is kept, and ends the last line, so that a report can follow.
    pub fn finish(&mut self) -> io::Result<()> {
        self.bar.finish_and_clear();
        for (stream, bytes) in self.kept.take().unwrap_or_default().pieces {
            self.write(stream, bytes)?;
        }
        let mut open =
            (0..2).zip(mem::take(&mut self.is_in_a_line)).filter(|(_, is_open)| *is_open);
        open.try_for_each(|(stream, _)| self.write(stream, b"\n".into()))
    }
}
