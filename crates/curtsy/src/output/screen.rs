//! What stdout can show.

use std::io::{self, IsTerminal, Write};

use terminal_size::{Height, Width};

#[derive(Clone, Copy)]
pub struct Screen {
    /// `None` for a pipe or a file, where lines stay whole so that they can be searched and pasted.
    pub width: Option<usize>,
    pub height: Option<usize>,
    /// Whether what was drawn can be drawn over.
    pub is_live: bool,
    pub is_coloured: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tone {
    #[default]
    Plain,
    Strong,
    Faint,
    Good,
    Warning,
    Bad,
}

/// Draws each frame over the last. It changes no mode of the terminal, so a kill leaves nothing to restore.
#[derive(Default)]
pub struct Canvas {
    lines: usize,
}

const MIN_WIDTH: usize = 20;

impl Screen {
    pub fn now() -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let size = terminal_size::terminal_size_of(io::stdout());
        let columns =
            variable("COLUMNS").and_then(|columns| columns.parse::<u16>().ok()).filter(|columns| *columns > 0);
        let is_live = io::stdout().is_terminal() && variable("TERM").is_none_or(|term| term != "dumb");
        Self {
            width: size.map(|(Width(width), _)| width).or(columns).map(|width| usize::from(width).max(MIN_WIDTH)),
            height: size.map(|(_, Height(height))| height.into()),
            is_live,
            is_coloured: is_live && variable("NO_COLOR").is_none(),
        }
    }

    pub fn paint(self, tone: Tone, text: &str) -> String {
        let code = match tone {
            Tone::Plain => None,
            Tone::Strong => Some(1),
            Tone::Faint => Some(2),
            Tone::Bad => Some(31),
            Tone::Good => Some(32),
            Tone::Warning => Some(33),
        };
        match code {
            Some(code) if self.is_coloured => format!("\x1b[{code}m{text}\x1b[0m"),
            _ => text.to_owned(),
        }
    }
}

impl Canvas {
    /// The frame's lines must fit the screen's width. Those that its height has no room for are left out.
    pub fn draw(&mut self, screen: Screen, frame: &str) -> io::Result<()> {
        let room = screen.height.map_or(usize::MAX, |height| height.saturating_sub(1).max(1));
        let mut lines: Vec<_> = frame.lines().collect();
        if lines.len() > room {
            lines.splice(room - 1.., ["(more below)"]);
        }
        let lines: Vec<_> = lines.iter().map(|line| format!("\x1b[2K{line}\n")).collect();
        let up = if self.lines == 0 { String::new() } else { format!("\x1b[{}A", self.lines) };
        self.lines = lines.len();
        let mut stdout = io::stdout().lock();
        stdout.write_all(format!("\r{up}{}\x1b[J", lines.concat()).as_bytes())?;
        stdout.flush()
    }
}
