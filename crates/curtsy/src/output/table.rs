//! Tables and paragraphs that fit the screen. All text is made printable on its way in.

use comfy_table::{Attribute, CellAlignment, Color, ColumnConstraint, ContentArrangement, presets};
use unicode_width::UnicodeWidthStr;

use super::{Screen, Tone, printable};

pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<Cell>>,
    indent: u16,
}

/// With its heading. A column that is empty in every row is left out.
#[derive(Clone, Copy)]
pub enum Column {
    /// Kept on one line while the screen allows.
    Word(&'static str),
    Number(&'static str),
    /// The first to wrap.
    Prose(&'static str),
}

#[derive(Clone, Default)]
pub struct Cell(String, Tone);

const GAP: u16 = 2;
/// About four words to a line.
const MIN_PROSE_WIDTH: usize = 24;

impl Table {
    pub fn new(columns: impl Into<Vec<Column>>) -> Self {
        Self { columns: columns.into(), rows: Vec::new(), indent: 0 }
    }

    pub fn paragraph(text: impl Into<Cell>) -> Self {
        let mut table = Self::new([Column::Prose("")]);
        table.row([text.into()]);
        table
    }

    pub fn indented(self) -> Self {
        Self { indent: GAP, ..self }
    }

    pub fn row(&mut self, cells: impl Into<Vec<Cell>>) {
        self.rows.push(cells.into());
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn render(&self, screen: Screen) -> String {
        let used: Vec<_> = (0..self.columns.len()).filter(|n| self.width_of(*n).is_some()).collect();
        let is_note = |n: &&usize| matches!(self.columns[**n], Column::Prose(heading) if !heading.is_empty());
        let (main, notes) = used.split_at(used.len() - used.iter().rev().take_while(is_note).count());
        if self.fits(&used, screen, MIN_PROSE_WIDTH) || main.is_empty() || !self.fits(main, screen, usize::MAX) {
            return self.grid(&used, screen);
        }
        // With no room for prose beside the other columns, it goes under its row.
        let grid = self.grid(main, screen);
        let mut lines: Vec<_> = grid.lines().map(str::to_owned).collect();
        for (line, row) in lines.iter_mut().rev().zip(self.rows.iter().rev()) {
            for note in notes.iter().filter_map(|n| row.get(*n)).filter(|note| !note.0.is_empty()) {
                let note = Self { indent: self.indent + GAP, ..Self::paragraph(note.clone()) };
                *line = format!("{line}\n{}", note.render(screen));
            }
        }
        lines.join("\n")
    }

    fn grid(&self, columns: &[usize], screen: Screen) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).force_no_tty();
        if screen.is_coloured {
            table.enforce_styling().style_text_only();
        }
        let headings = || columns.iter().map(|n| self.columns[*n].heading());
        if headings().any(|heading| !heading.is_empty()) {
            table.set_header(headings().map(|heading| Cell::toned(heading, Tone::Faint).styled()));
        }
        for row in &self.rows {
            table.add_row(columns.iter().map(|n| row.get(*n).cloned().unwrap_or_default().styled()));
        }
        let has_room = self.fits(columns, screen, MIN_PROSE_WIDTH / 2);
        for (place, (drawn, n)) in table.column_iter_mut().zip(columns).enumerate() {
            drawn.set_padding((if place == 0 { self.indent } else { GAP }, 0));
            if matches!(self.columns[*n], Column::Number(_)) {
                drawn.set_cell_alignment(CellAlignment::Right);
            }
            if has_room && !matches!(self.columns[*n], Column::Prose(_)) {
                drawn.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        if let Some(width) = screen.width {
            table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width.try_into().unwrap_or(u16::MAX));
        }
        table.trim_fmt()
    }

    /// Whether only prose needs wrapping, and to no fewer than `prose` characters.
    fn fits(&self, columns: &[usize], screen: Screen, prose: usize) -> bool {
        let needed = columns.iter().map(|n| {
            let most = if matches!(self.columns[*n], Column::Prose(_)) { prose } else { usize::MAX };
            self.width_of(*n).unwrap_or(0).min(most) + usize::from(GAP)
        });
        screen.width.is_none_or(|width| needed.sum::<usize>() + usize::from(self.indent) <= width + usize::from(GAP))
    }

    /// `None` for a column with nothing in it.
    fn width_of(&self, column: usize) -> Option<usize> {
        let widest = self.rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.0.width()).max()?;
        (widest > 0).then(|| widest.max(self.columns[column].heading().len()))
    }
}

impl Column {
    fn heading(self) -> &'static str {
        let (Self::Word(heading) | Self::Number(heading) | Self::Prose(heading)) = self;
        heading
    }
}

impl Cell {
    pub fn toned(text: impl AsRef<str>, tone: Tone) -> Self {
        Self(printable(&text.as_ref().replace(['\n', '\t'], " ")), tone)
    }

    fn styled(self) -> comfy_table::Cell {
        let cell = comfy_table::Cell::new(self.0);
        match self.1 {
            Tone::Plain => cell,
            Tone::Strong => cell.add_attribute(Attribute::Bold),
            Tone::Faint => cell.add_attribute(Attribute::Dim),
            Tone::Good => cell.fg(Color::DarkGreen),
            Tone::Warning => cell.fg(Color::DarkYellow),
            Tone::Bad => cell.fg(Color::DarkRed),
        }
    }
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::toned(text, Tone::Plain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(width: Option<usize>, name: &str) -> String {
        let mut table =
            Table::new([Column::Word("NAME"), Column::Word("UNUSED"), Column::Number("RATE"), Column::Prose("WHY")]);
        table.row([name.into(), "".into(), "18/s".into(), "a reason that takes a good many words to give".into()]);
        table.render(Screen { width, height: None, is_live: false, is_coloured: false })
    }

    #[test]
    fn a_table_fits_any_width_and_stays_whole_in_a_pipe() {
        let name = "a-long-name.".repeat(4);
        for width in 20..120 {
            let text = render(Some(width), &name);
            assert!(text.lines().all(|line| line.chars().count() <= width), "at {width}:\n{text}");
        }
        assert_eq!(render(None, &name).lines().count(), 2);
    }

    #[test]
    fn a_cell_cannot_steer_the_terminal_or_start_a_row() {
        let text = render(None, "a\x1b[2J\nb\u{202e}");
        assert!(text.contains("a\u{fffd}[2J b\u{fffd}"), "{text}");
    }

    #[test]
    fn prose_with_no_room_beside_its_row_goes_under_it() {
        let expected =
            "NAME              RATE\nshop.example.com  18/s\n  a reason that takes a good\n  many words to give";
        assert_eq!(render(Some(30), "shop.example.com"), expected);
    }

    #[test]
    fn an_empty_column_is_left_out() {
        assert!(render(None, "name").starts_with("NAME  RATE  WHY\n"));
    }
}
