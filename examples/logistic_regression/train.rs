//! Full-batch gradient descent. Each rank sums over its own rows, and allreduce adds up the sums.

use rankwise::{Communicator, Result, op::Sum};

use crate::data::{Data, Row};

const STEPS: usize = 300;

pub struct Model {
    /// One for each standardised feature, then the bias.
    pub weights: Vec<f64>,
    pub loss: f64,
    pub accuracy: f64,
}

/// Every rank calls this, and every rank gets the same model.
pub fn train(comm: &Communicator, data: &Data) -> Result<Model> {
    // With more ranks than rows some get none, and add zeros to each sum.
    let mut rows: Vec<Row> =
        data.rows.iter().skip(comm.rank()).step_by(comm.size()).cloned().collect();
    let (count, width) = (data.rows.len() as f64, data.names.len());
    standardise(comm, &mut rows, count, width)?;
    // The bias is the weight of a feature that is always one.
    rows.iter_mut().for_each(|row| row.features.push(1.0));

    // The loss curves by at most `width / 4`, so steps of this size never overshoot.
    let rate = 4.0 / width as f64;
    let mut weights = vec![0.0; width + 1];
    for _ in 0..STEPS {
        let mut gradient = vec![0.0; weights.len()];
        for row in &rows {
            let error = 1.0 / (1.0 + (-score(&weights, row)).exp()) - f64::from(row.is_positive);
            gradient.iter_mut().zip(&row.features).for_each(|(sum, x)| *sum += error * x);
        }
        comm.allreduce(&mut gradient, Sum)?;
        weights.iter_mut().zip(gradient).for_each(|(weight, sum)| *weight -= rate * sum / count);
    }

    let mut totals = [0.0; 2];
    for row in &rows {
        let margin = score(&weights, row) * if row.is_positive { 1.0 } else { -1.0 };
        // This is ln(1 + e^-margin), in a form that cannot overflow.
        totals[0] += (-margin).max(0.0) + (-margin.abs()).exp().ln_1p();
        totals[1] += f64::from(margin > 0.0);
    }
    comm.allreduce(&mut totals, Sum)?;
    let [loss, accuracy] = totals.map(|total| total / count);
    Ok(Model { weights, loss, accuracy })
}

/// Gives each feature a mean of 0 and a variance of 1, over the `count` rows of all ranks.
fn standardise(comm: &Communicator, rows: &mut [Row], count: f64, width: usize) -> Result<()> {
    let column = |i: usize| rows.iter().map(move |row| row.features[i]);
    let mut means: Vec<f64> = (0..width).map(|i| column(i).sum::<f64>() / count).collect();
    comm.allreduce(&mut means, Sum)?;
    let squares = |i| column(i).map(|x| (x - means[i]).powi(2)).sum::<f64>();
    let mut variances: Vec<f64> = (0..width).map(|i| squares(i) / count).collect();
    comm.allreduce(&mut variances, Sum)?;
    for row in rows {
        for (i, x) in row.features.iter_mut().enumerate() {
            *x = if variances[i] > 0.0 { (*x - means[i]) / variances[i].sqrt() } else { 0.0 };
        }
    }
    Ok(())
}

/// The log-odds that `row` is positive.
fn score(weights: &[f64], row: &Row) -> f64 {
    weights.iter().zip(&row.features).map(|(weight, x)| weight * x).sum()
}
