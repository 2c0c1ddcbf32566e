//! Draws the panels from a made-up campaign, and compares them with the pictures in `snapshots/`.

use super::monitor::{Row, Snapshot, Target};
use super::panels;
use super::view::{Action, Page, Role, View};
use crate::model::{Kind, Mode, Progress, Severity, State};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;
use ratatui::style::Color;
use std::time::{Duration, SystemTime};

fn campaign(findings: u64) -> Snapshot {
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 30);
    let mut target = Target {
        name: "weather".into(),
        warnings: vec!["the target rejects every seed.\n  | \x1b[2J".into()],
        ..Target::default()
    };
    for second in 1..=600u64 {
        let executions = second * (90_000 + second * 40);
        target.take_in(Progress {
            mode: Mode::Rewind,
            sandbox: "namespaces".into(),
            workers: 2,
            executions,
            worker_executions: vec![executions / 3, executions - executions / 3],
            elapsed_seconds: second as f64,
            last_edge_seconds: 530.0,
            edges: (4000 * second / (second + 40)) as usize,
            total_edges: 9000,
            corpus: 1_000_000,
            stability: 1.0,
            twin_share: 0.12,
            ..Progress::default()
        });
    }
    let row = |number: u64| Row {
        id: format!("{:010x}", number * 7919),
        target: "weather".into(),
        kind: [Kind::Crash, Kind::Hang][number as usize % 2],
        severity: [Severity::High, Severity::Medium, Severity::Low][(number * 3 / findings) as usize],
        state: if number % 5 == 4 { State::Known } else { State::Open },
        count: number * number * 37 + 1,
        first_seen: now - Duration::from_secs(number * 45),
        headline: format!(
            "{} in parse_{number} (weather.c:{number}, from station.c:12)",
            ["heap-buffer-overflow", "hang"][number as usize % 2]
        ),
    };
    Snapshot { targets: vec![target], rows: (0..findings).map(row).collect(), is_running: true, now }
}

fn draw(snapshot: &Snapshot, view: &mut View, width: u16, height: u16) -> TestBackend {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| panels::draw(frame, snapshot, view)).unwrap();
    terminal.backend().clone()
}

fn view_of(snapshot: &Snapshot) -> View {
    let mut view = View::new(Role::Watching, true);
    view.arrange(snapshot);
    view
}

fn press(view: &mut View, snapshot: &Snapshot, keys: &str) -> Vec<Action> {
    let code = |key| if key == '\n' { KeyCode::Enter } else { KeyCode::Char(key) };
    keys.chars().filter_map(|key| view.press(code(key).into(), snapshot)).collect()
}

#[test]
fn the_panels_look_as_their_pictures_do() {
    let snapshot = campaign(9);
    let mut view = view_of(&snapshot);
    insta::assert_snapshot!("small", draw(&snapshot, &mut view, 80, 24));
    insta::assert_snapshot!("large", draw(&snapshot, &mut view, 200, 60));
    press(&mut view, &snapshot, "ss/HANG");
    insta::assert_snapshot!("filtered", draw(&snapshot, &mut view, 80, 24));
    press(&mut view, &snapshot, "\n?");
    insta::assert_snapshot!("help", draw(&snapshot, &mut view, 80, 24));
    view.page = Page::Finding {
        text: format!("a title\n\t\x1b[31m{}{}", "a long line ".repeat(9), "\nmore".repeat(9)),
        scroll: 0,
    };
    insta::assert_snapshot!("finding", draw(&snapshot, &mut view, 80, 12));
}

#[test]
fn every_size_draws_no_background_and_without_colour_no_colour() {
    let snapshot = campaign(40);
    for has_colour in [true, false] {
        let mut view = View::new(Role::Running, has_colour);
        view.arrange(&snapshot);
        for (width, height) in
            [0, 1, 2, 9, 30, 80].into_iter().flat_map(|width| [0, 1, 4, 12, 20, 61].map(|height| (width, height)))
        {
            let backend = draw(&snapshot, &mut view, width, height);
            let cells = &backend.buffer().content;
            assert!(cells.iter().all(|cell| cell.bg == Color::Reset && !cell.symbol().contains(char::is_control)));
            assert!(has_colour || cells.iter().all(|cell| cell.fg == Color::Reset));
        }
    }
}

#[test]
fn keys_act_on_the_finding_that_was_picked_while_others_arrive() {
    let mut snapshot = campaign(10_000);
    let (mut view, id) = (view_of(&snapshot), snapshot.rows[2].id.clone());
    assert_eq!(press(&mut view, &snapshot, "jjjk\n"), [Action::Show(id.clone())]);
    snapshot.rows.rotate_right(5000);
    view.arrange(&snapshot);
    assert!(draw(&snapshot, &mut view, 80, 24).to_string().contains("in parse_2…"));
    let mark = Action::Mark { id: id.clone(), is_known: true, note: Some("dq".into()) };
    assert_eq!(press(&mut view, &snapshot, "dmdq\nq"), [Action::Debug(id), mark, Action::Leave]);
}
