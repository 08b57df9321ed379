//! Decides what becomes of the members when operators edit the server lines.
//!
//! Only an edit counts, so lines that nobody has changed never undo an operator's order. An edit takes effect once a majority of
//! the voters run with it. Members may spell an address differently, so they need only agree that it has changed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use zabra_proto::{Member as Line, MemberChange, ServerLines};

use crate::config::is_wildcard;
use crate::membership::rules::Records;

/// One thing that an edit can ask for one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wish {
    Add,
    Remove,
    OtherRole,
    /// Another peer address, second port or client address.
    Move,
}

pub(crate) fn line_of(lines: &[Line], id: u64) -> Option<&Line> {
    lines.iter().find(|line| line.id == id)
}

pub(crate) fn record_of(records: &Records, id: u64) -> Option<&Line> {
    records.get(&id).map(|(_, record)| record).filter(|record| !record.leaving)
}

/// A line with no client part leaves that of a `reconfig` alone, since a wildcard there is never read as one.
fn is_at(line: &Line, record: &Line) -> bool {
    let peer_part = record.details.split(';').next();
    line.address == record.address
        && (line.details == record.details || (record.is_from_reconfig && Some(&*line.details) == peer_part))
}

/// How `line` differs from `record`.
pub(crate) fn differences(line: Option<&Line>, record: Option<&Line>) -> Vec<Wish> {
    match (line, record) {
        (None, None) => Vec::new(),
        (Some(_), None) => vec![Wish::Add],
        (None, Some(_)) => vec![Wish::Remove],
        (Some(line), Some(record)) => {
            let role = (line.observer != record.observer).then_some(Wish::OtherRole);
            role.into_iter().chain((!is_at(line, record)).then_some(Wish::Move)).collect()
        }
    }
}

/// What the edits in the `lines` of member `own` ask for, and the ensemble has yet to do.
pub(crate) fn wishes(own: u64, lines: &ServerLines, records: &Records) -> BTreeSet<(u64, Wish)> {
    let mut wishes = BTreeSet::new();
    for id in lines.current.iter().chain(&lines.settled).map(|line| line.id) {
        let line = line_of(&lines.current, id);
        let edits = differences(line, line_of(&lines.settled, id));
        let is_edited = |wish: &Wish| match wish {
            Wish::Add => !edits.is_empty(),
            // A file with no lines at all means that its own member is to be alone.
            Wish::Remove => edits.contains(wish) && (id != own || !lines.current.is_empty()),
            Wish::OtherRole | Wish::Move => edits.contains(wish) || edits.contains(&Wish::Add),
        };
        let open = differences(line, record_of(records, id));
        wishes.extend(open.into_iter().filter(is_edited).map(|wish| (id, wish)));
    }
    wishes
}

/// The lines of the voters that have answered, by member id.
pub(crate) type Files = BTreeMap<u64, ServerLines>;

/// The change that enough of the `voters` run with.
pub(crate) fn tally(records: &Records, voters: &BTreeSet<u64>, files: &Files) -> MemberChange {
    let wished: BTreeMap<u64, _> =
        files.iter().map(|(&id, lines)| (id, wishes(id, lines, records))).collect();
    let mut after = BTreeMap::new();
    let mut remove = Vec::new();
    for &(id, wish) in wished.values().flatten().collect::<BTreeSet<_>>() {
        let editors: Vec<u64> =
            wished.keys().copied().filter(|it| wished[it].contains(&(id, wish))).collect();
        let line = best_spelling(editors.iter().filter_map(|editor| line_of(&files[editor].current, id)));
        let supports = |&(&voter, lines): &(&u64, &ServerLines)| {
            let theirs = line_of(&lines.current, id);
            // A member that began with the edited lines has nothing to compare them with.
            let agrees = match wish {
                Wish::Move => theirs.map(|it| &it.address) == line.map(|it| &it.address),
                _ => differences(theirs, record_of(records, id)).contains(&wish),
            };
            editors.contains(&voter) || (lines.are_untried && agrees)
        };
        let supporters: BTreeSet<u64> = files.iter().filter(supports).map(|(&voter, _)| voter).collect();
        // A member that listens on a wildcard has no opinion of where the others find it.
        let own_line = files.get(&id).and_then(|lines| line_of(&lines.current, id));
        let abstains = wish == Wish::Move
            && !supporters.contains(&id)
            && own_line.is_some_and(|own| is_wildcard(&own.address));
        if 2 * supporters.len() <= voters.len() - usize::from(abstains)
            && !(wish == Wish::Remove && is_one_half_left(&supporters, voters, files))
        {
            continue;
        }
        let Some(line) = line else {
            remove.push(id);
            continue;
        };
        let member = after.entry(id).or_insert_with(|| record_of(records, id).unwrap_or(line).clone());
        match wish {
            Wish::OtherRole => member.observer = line.observer,
            // A wildcard is no way to reach anyone, and is better only than no address at all.
            Wish::Move if !is_wildcard(&line.address) || member.address.is_empty() => {
                member.address.clone_from(&line.address);
                member.details.clone_from(&line.details);
            }
            _ => {}
        }
    }
    after.retain(|&id, member| record_of(records, id) != Some(member));
    MemberChange { set: after.into_values().collect(), remove, ..MemberChange::default() }
}

/// Half of the voters are enough to remove the other half, since a member cannot run with lines that leave it out. That is
/// unless the other half has edits of its own.
fn is_one_half_left(supporters: &BTreeSet<u64>, voters: &BTreeSet<u64>, files: &Files) -> bool {
    let is_left_out = |voter: &u64| {
        supporters.iter().all(|supporter| line_of(&files[supporter].current, *voter).is_none())
            && files.get(voter).is_none_or(|lines| lines.current == lines.settled)
    };
    2 * supporters.len() == voters.len() && voters.difference(supporters).all(is_left_out)
}

/// The most common spelling, and a wildcard only if there is no other.
pub(crate) fn best_spelling<'a>(lines: impl Iterator<Item = &'a Line>) -> Option<&'a Line> {
    let lines: Vec<&Line> = lines.collect();
    let uses = |line: &Line| lines.iter().filter(|other| other.address == line.address).count();
    lines.iter().copied().min_by_key(|line| (is_wildcard(&line.address), Reverse(uses(line))))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A line is an id, `o` for an observer, and a letter for an address other than the first. `*` is a wildcard.
    fn lines(text: &str) -> Vec<Line> {
        let line = |word: &str| Line {
            id: word[..1].parse().unwrap(),
            observer: word.contains('o'),
            address: if word.contains('*') { "0.0.0.0:1".to_owned() } else { word.replace('o', "") },
            ..Line::default()
        };
        text.split_whitespace().map(line).collect()
    }

    /// The file of voter n is the nth. It is `settled > current`, or lines that were never edited, with `?` if untried.
    fn outcome(members: &str, files: &[&str]) -> String {
        let records: Records = lines(members).into_iter().map(|line| (line.id, (line.id, line))).collect();
        let voters = records.values().filter(|(_, it)| it.wants_vote()).map(|(id, _)| *id).collect();
        let file = |text: &&str| {
            let plain = text.trim_end_matches('?');
            let (settled, current) = plain.split_once('>').unwrap_or((plain, plain));
            ServerLines {
                current: lines(current),
                settled: lines(settled),
                are_untried: text.ends_with('?'),
                ..ServerLines::default()
            }
        };
        let change = tally(&records, &voters, &(1..).zip(files.iter().map(file)).collect());
        let set = change.set.iter().map(|it| format!("{}{}", it.address, if it.observer { "o" } else { "" }));
        set.chain(change.remove.iter().map(|id| format!("-{id}"))).collect::<Vec<String>>().join(" ")
    }

    #[test]
    fn an_edit_takes_effect_when_a_majority_of_the_voters_run_with_it() {
        let three = "1 2 3";
        let grown = "1 2 3 > 1 2 3 4 5";
        let shrunk = "1 2 3 4 5 > 1 2 3";
        for (members, files, expected) in [
            (three, &[grown, three, three][..], ""),
            (three, &[grown, grown], "4 5"),
            (three, &[grown, "1 2 3 4 5?"], "4 5"),
            (three, &[grown, "1 2 3 > 1 2 3 4"], "4"),
            ("1 2 3 4 5", &[shrunk, shrunk], ""),
            ("1 2 3 4 5", &[shrunk, shrunk, shrunk], "-4 -5"),
            (three, &["1 2 3 > 1 2 3o", "1 2 3b > 1 2 3bo"], "3o"),
            (three, &["1 2 3 > 1 2 3a", "1 2 3 > 1 2 3b", "1 2 3 > 1 2 3b"], "3b"),
            (three, &["1 2 3 > 1* 2 3", "1 2 3 > 1 2* 3", "1 2 3 > 1 2 3*"], ""),
            ("1 2", &["1* 2", "1 2* > 1a 2*"], "1a"),
            (three, &["1 2 3 > 1 2 3a", three, "1 2 3*"], ""),
            // Shrinking to one.
            (three, &["1 2 3 > 1", three, three], ""),
            (three, &["1 2 3 > 1", "1 2 3 > 1", three], "-2 -3"),
            ("1 2", &["1 2 >", "1 2"], "-2"),
            ("1 2", &["1 2 >", "1 2 >"], ""),
            // An operator has added 4, or removed 3.
            ("1 2 3 4", &[three, three, three, "1 2 3 4"], ""),
            ("1 2 3 4", &["1 2 3?", "1 2 3?", "1 2 3?"], ""),
            ("1 2 3 4", &["1 2 3 4 > 1 2 3", three, "1 2 3 > 1a 2 3"], ""),
            ("1 2 3 4o", &["1 2 3 > 1 2 3 5", "1 2 3 > 1 2 3 5"], "5"),
            ("1 2", &["1 2 3 > 1a 2 3", "1 2 3 > 1a 2 3"], "1a"),
        ] {
            assert_eq!(outcome(members, files), expected, "{members} with {files:?}");
        }
    }
}
