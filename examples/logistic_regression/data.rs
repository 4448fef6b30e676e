//! What there is to learn from.

pub struct Data {
    /// The features' names. There is at least one.
    pub names: Vec<String>,
    /// The label's two values: negative, then positive.
    pub classes: [String; 2],
    pub rows: Vec<Row>,
}

#[derive(Clone)]
pub struct Row {
    pub features: Vec<f64>,
    pub is_positive: bool,
}

impl Data {
    /// Made-up exam results, the same every time: study helps most, sleep a little, absence hurts,
    /// and shoe size does nothing.
    pub fn generated() -> Self {
        let mut state = 1_u64;
        let mut up_to = |limit: f64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            limit * (state >> 32) as f64 / 2_f64.powi(32)
        };
        let student = |_| {
            let (study, sleep, absences) = (up_to(20.0), 4.0 + up_to(5.0), up_to(10.0).floor());
            let (shoe_size, luck) = (36.0 + up_to(12.0), up_to(6.0));
            let is_positive = study + sleep - absences + luck > 15.0;
            Row { features: vec![study, sleep, absences, shoe_size], is_positive }
        };
        Self {
            names: ["study", "sleep", "absences", "shoe size"].map(String::from).into(),
            classes: ["fail", "pass"].map(String::from),
            rows: (0..2000).map(student).collect(),
        }
    }
}
