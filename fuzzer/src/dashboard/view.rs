//! The dashboard's state of navigation, and what each key does to it.

use super::monitor::{Row, Snapshot};
use crate::model::{State, name_of};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use std::cmp::Reverse;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The dashboard of `squall run`. Leaving it stops the campaign.
    Running,
    Watching,
}

pub enum Page {
    Overview,
    Finding { text: String, scroll: usize },
    Health { scroll: usize },
    Help,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Worst,
    Newest,
    Commonest,
}

/// The text that the user is typing in the footer.
pub enum Prompt {
    Filter,
    Note { id: String, text: String },
}

#[derive(PartialEq, Debug)]
pub enum Action {
    Leave,
    Show(String),
    Mark { id: String, is_known: bool, note: Option<String> },
    Debug(String),
}

pub struct View {
    pub role: Role,
    pub has_colour: bool,
    pub page: Page,
    pub prompt: Option<Prompt>,
    pub message: Option<String>,
    pub target: usize,
    pub filter: String,
    pub order: Order,
    /// The indexes of the rows that pass the filter, in the order in which they are shown.
    pub shown: Vec<usize>,
    /// The positions in `shown` of the selected row, and of the first visible row.
    pub cursor: usize,
    pub top: usize,
    /// The id of the finding that the user has selected. The cursor stays on it as other findings arrive.
    picked: Option<String>,
    /// The number of lines that the list or the page had when it was last drawn.
    pub height: usize,
}

impl View {
    pub fn new(role: Role, has_colour: bool) -> Self {
        Self {
            role,
            has_colour,
            page: Page::Overview,
            prompt: None,
            message: None,
            target: 0,
            filter: String::new(),
            order: Order::Worst,
            shown: Vec::new(),
            cursor: 0,
            top: 0,
            picked: None,
            height: 1,
        }
    }

    /// Filters and sorts the rows. Call it when the findings, the filter or the order have changed.
    pub fn arrange(&mut self, Snapshot { rows, .. }: &Snapshot) {
        let filter = self.filter.to_lowercase();
        let passes = |row: &Row| {
            let text = format!(
                "{} {} {} {} {} {}",
                row.id,
                row.target,
                name_of(row.kind),
                name_of(row.severity),
                name_of(row.state),
                row.headline
            );
            let text = text.to_lowercase();
            filter.split_whitespace().all(|word| text.contains(word))
        };
        self.shown = (0..rows.len()).filter(|&index| filter.is_empty() || passes(&rows[index])).collect();
        match self.order {
            Order::Worst => {}
            Order::Newest => self.shown.sort_by_key(|&index| Reverse(rows[index].first_seen)),
            Order::Commonest => self.shown.sort_by_key(|&index| Reverse(rows[index].count)),
        }
        let picked = self.shown.iter().position(|&index| Some(&rows[index].id) == self.picked.as_ref());
        self.cursor = picked.unwrap_or(0);
    }

    fn pick<'a>(&mut self, snapshot: &'a Snapshot) -> Option<&'a Row> {
        // A finding's page stays on its finding, even if marking the finding has made the filter exclude it.
        if let Page::Finding { .. } = self.page {
            return snapshot.rows.iter().find(|row| Some(&row.id) == self.picked.as_ref());
        }
        let row = &snapshot.rows[*self.shown.get(self.cursor)?];
        self.picked = Some(row.id.clone());
        Some(row)
    }

    pub fn press(&mut self, key: KeyEvent, snapshot: &Snapshot) -> Option<Action> {
        self.message = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return (key.code == KeyCode::Char('c')).then_some(Action::Leave);
        }
        if self.prompt.is_some() {
            return self.type_in(key.code, snapshot);
        }
        let page = self.height as isize;
        match (key.code, &self.page) {
            (_, Page::Help) => self.page = Page::Overview,
            (KeyCode::Char('q'), Page::Overview) => return Some(Action::Leave),
            (KeyCode::Esc, Page::Overview) => {
                self.filter.clear();
                self.arrange(snapshot);
            }
            (KeyCode::Esc | KeyCode::Left | KeyCode::Char('q'), _) => self.page = Page::Overview,
            (KeyCode::Char('?'), _) => self.page = Page::Help,
            (KeyCode::Char('h'), _) => self.page = Page::Health { scroll: 0 },
            (KeyCode::Up | KeyCode::Char('k'), _) => self.scroll(-1, snapshot),
            (KeyCode::Down | KeyCode::Char('j'), _) => self.scroll(1, snapshot),
            (KeyCode::PageUp, _) => self.scroll(-page, snapshot),
            (KeyCode::PageDown | KeyCode::Char(' '), _) => self.scroll(page, snapshot),
            (KeyCode::Home, _) => self.scroll(isize::MIN, snapshot),
            (KeyCode::End, _) => self.scroll(isize::MAX, snapshot),
            (KeyCode::Tab, _) => self.target = (self.target + 1) % snapshot.targets.len().max(1),
            (KeyCode::Enter | KeyCode::Right, Page::Overview) => {
                return Some(Action::Show(self.pick(snapshot)?.id.clone()));
            }
            (KeyCode::Char('/'), Page::Overview) => self.prompt = Some(Prompt::Filter),
            (KeyCode::Char('s'), Page::Overview) => {
                self.order = match self.order {
                    Order::Worst => Order::Newest,
                    Order::Newest => Order::Commonest,
                    Order::Commonest => Order::Worst,
                };
                self.picked = None;
                self.arrange(snapshot);
            }
            (KeyCode::Char('d'), Page::Overview | Page::Finding { .. }) => {
                return Some(Action::Debug(self.pick(snapshot)?.id.clone()));
            }
            (KeyCode::Char('m'), Page::Overview | Page::Finding { .. }) => {
                let Row { id, state, .. } = self.pick(snapshot)?;
                if *state == State::Fixed {
                    return None;
                }
                if *state == State::Known {
                    return Some(Action::Mark { id: id.clone(), is_known: false, note: None });
                }
                self.prompt = Some(Prompt::Note { id: id.clone(), text: String::new() });
            }
            _ => {}
        }
        None
    }

    /// Moves the cursor, or scrolls the page. A page's position is limited to its length later, when it is drawn.
    fn scroll(&mut self, lines: isize, snapshot: &Snapshot) {
        if let Page::Finding { scroll, .. } | Page::Health { scroll } = &mut self.page {
            *scroll = scroll.saturating_add_signed(lines);
        } else {
            self.cursor = self.cursor.saturating_add_signed(lines).min(self.shown.len().saturating_sub(1));
            self.pick(snapshot);
        }
    }

    fn type_in(&mut self, key: KeyCode, snapshot: &Snapshot) -> Option<Action> {
        let text = match self.prompt.as_mut()? {
            Prompt::Filter => &mut self.filter,
            Prompt::Note { text, .. } => text,
        };
        match key {
            KeyCode::Char(character) => text.push(character),
            KeyCode::Backspace => _ = text.pop(),
            KeyCode::Esc => {
                text.clear();
                self.prompt = None;
            }
            KeyCode::Enter if let Some(Prompt::Note { id, text }) = self.prompt.take() => {
                return Some(Action::Mark { id, is_known: true, note: Some(text).filter(|text| !text.is_empty()) });
            }
            _ => {}
        }
        self.arrange(snapshot);
        None
    }
}
