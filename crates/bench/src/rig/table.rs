//! Results as a Markdown table.

use std::fmt;

pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A figure's name comes before these columns, and its target after them.
    pub fn new(title: &str, columns: impl IntoIterator<Item = String>) -> Self {
        let mut table = Self { rows: Vec::new() };
        table.row(title, columns, "Target");
        table
    }

    pub fn row(&mut self, name: &str, cells: impl IntoIterator<Item = String>, target: &str) {
        self.rows.push([name.to_owned()].into_iter().chain(cells).chain([target.to_owned()]).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, row) in self.rows.iter().enumerate() {
            writeln!(f, "| {} |", row.join(" | "))?;
            if index == 0 {
                writeln!(f, "|---|{}---|", "--:|".repeat(row.len() - 2))?;
            }
        }
        Ok(())
    }
}
