//! Where a simulation's time has gone.

use std::{io, io::Write, time::Duration};

use rankwise::sim::Report;
use serde_json::{Value, json};

use crate::cli::units;

pub fn add_to(row: &mut Value, report: &Report<()>) {
    row["busiest_link"] = json!(report.busiest_link.as_ref().map(|link| json!({
        "from": link.from,
        "to": link.to,
        "bytes": link.bytes,
        "busy_us": units::microseconds(link.busy),
    })));
    let path = report.critical_path;
    row["critical_path"] = json!({
        "frames": path.frames,
        "latency_us": units::microseconds(path.latency),
        "transfer_us": units::microseconds(path.transfer),
        "work_us": units::microseconds(path.work),
        "waiting_us": units::microseconds(path.waiting),
    });
}

pub fn print(report: &Report<()>, lower_bound: Duration) -> io::Result<()> {
    let (mut out, time) = (io::stdout(), report.time.as_secs_f64());
    writeln!(out)?;
    if !lower_bound.is_zero() && report.results.iter().all(Result::is_ok) {
        let ratio = time / lower_bound.as_secs_f64();
        writeln!(out, "lower bound    {lower_bound:.1?}; this took {ratio:.2} times that")?;
    }
    if let Some(link) = &report.busiest_link {
        let (share, bytes) =
            (100.0 * link.busy.as_secs_f64() / time, units::show_bytes(link.bytes));
        writeln!(out, "busiest link   {link} ({share:.0}%) with {bytes}")?;
    }
    writeln!(out, "critical path  {}", report.critical_path)
}
