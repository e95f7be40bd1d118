//! Which invocation may start next.
//!
//! Those in the foreground start in their order. Shared ones may overlap, and an exclusive one runs alone.

const MAX_BACKGROUND: usize = 8;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Access {
    Exclusive,
    Shared,
    /// Holds up none in the foreground, and waits for none.
    Background,
    /// The same, but counted apart, since it may run for minutes.
    Task,
}

impl Access {
    fn is_foreground(self) -> bool {
        matches!(self, Access::Exclusive | Access::Shared)
    }
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Stage {
    Queued,
    /// It has its turn, but still holds its parsed arguments, which may be large.
    Starting,
    Running,
    /// For a person. It keeps its lane, and holds up nothing.
    Waiting,
    /// It has its answer and its lane, and wants another turn.
    Resuming,
}

#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub access: Access,
    pub stage: Stage,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub shared: usize,
    /// Of every kind together.
    pub total: usize,
}

/// `turns` are oldest first.
pub fn next(turns: &[Turn], limits: Limits) -> Option<usize> {
    let has_free_lane = turns.iter().filter(|turn| turn.stage != Stage::Queued).count() < limits.total;
    let active = || turns.iter().filter(|turn| matches!(turn.stage, Stage::Starting | Stage::Running));
    let foreground = || active().filter(|turn| turn.access.is_foreground());
    let is_due = |turn: &Turn| turn.stage == Stage::Resuming || turn.stage == Stage::Queued && has_free_lane;
    let fits = |index: &usize| match turns[*index].access {
        Access::Shared => can_share(foreground(), limits),
        _ => foreground().next().is_none(),
    };
    // A lane stays for the foreground.
    let most = MAX_BACKGROUND.min(limits.total - 1).max(1);
    let next_of = |access| {
        let first = turns.iter().position(|turn| is_due(turn) && turn.access == access);
        first.filter(|_| active().filter(|turn| turn.access == access).count() < most)
    };
    let first = turns.iter().position(|turn| is_due(turn) && turn.access.is_foreground());
    first.filter(fits).or_else(|| next_of(Access::Background)).or_else(|| next_of(Access::Task))
}

/// Whether one more could follow these without waiting, if it were shared.
pub fn has_room(turns: &[Turn], limits: Limits) -> bool {
    can_share(turns.iter().filter(|turn| turn.access.is_foreground() && turn.stage != Stage::Waiting), limits)
}

fn can_share<'a>(mut turns: impl Iterator<Item = &'a Turn> + Clone, limits: Limits) -> bool {
    turns.clone().count() < limits.shared
        && turns.all(|turn| turn.access == Access::Shared && turn.stage == Stage::Running)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter for each invocation: its access, in capitals once it runs.
    fn turns(letters: &str) -> Vec<Turn> {
        let turn = |letter: char| Turn {
            access: [Access::Exclusive, Access::Shared, Access::Background]
                ["esb".find(letter.to_ascii_lowercase()).unwrap()],
            stage: if letter.is_uppercase() { Stage::Running } else { Stage::Queued },
        };
        letters.chars().map(turn).collect()
    }

    #[test]
    fn each_starts_in_its_turn() {
        let cases = [
            ("", None, true),
            ("e", Some(0), false),
            ("Es", None, false),
            ("S", None, true),
            ("Ss", Some(1), false),
            ("SSSs", None, false),
            ("Ses", None, false),
            ("Eb", Some(1), false),
            ("Bbe", Some(2), false),
            ("BBBBBBBBb", None, true),
            ("BBBBBBBBSSs", None, false),
        ];
        let limits = Limits { shared: 3, total: 10 };
        for (letters, expected, room) in cases {
            assert_eq!(
                (next(&turns(letters), limits), has_room(&turns(letters), limits)),
                (expected, room),
                "{letters}"
            );
        }
    }

    #[test]
    fn one_that_waits_for_a_person_holds_up_none_and_resumes_in_its_turn() {
        let (mut turns, limits) = (turns("Ee"), Limits { shared: 1, total: 2 });
        turns[0].stage = Stage::Waiting;
        assert_eq!((has_room(&turns[..1], limits), next(&turns, limits)), (true, Some(1)));
        (turns[0].stage, turns[1].stage) = (Stage::Resuming, Stage::Running);
        assert_eq!(next(&turns, limits), None);
        turns[1].stage = Stage::Queued;
        assert_eq!((has_room(&turns[..1], limits), next(&turns, limits)), (false, Some(0)));
    }

    #[test]
    fn every_queue_drains_in_order_and_an_exclusive_one_is_always_alone() {
        for code in 0..3_usize.pow(6) {
            let letters: String = (0..6).map(|place| ['e', 's', 'b'][code / 3_usize.pow(place) % 3]).collect();
            let (mut turns, limits) = (turns(&letters), Limits { shared: 2, total: 3 });
            while !turns.is_empty() {
                while let Some(index) = next(&turns, limits) {
                    turns[index].stage = Stage::Running;
                }
                let foreground: Vec<_> = turns.iter().filter(|turn| turn.access.is_foreground()).collect();
                let running = foreground.iter().take_while(|turn| turn.stage == Stage::Running).count();
                assert!(foreground[running..].iter().all(|turn| turn.stage == Stage::Queued), "{letters}");
                assert!(
                    running < 2 || running == 2 && foreground[..2].iter().all(|turn| turn.access == Access::Shared)
                );
                turns.remove(turns.iter().rposition(|turn| turn.stage == Stage::Running).expect(&letters));
            }
        }
    }
}
