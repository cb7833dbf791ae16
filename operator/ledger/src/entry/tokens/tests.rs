use std::time::Duration;

use sagamesh_wire::{Claim, Decision, Ending, Fingerprint, Headers};

use super::*;

const NOW: Moment = Moment { now: 0, listening_since: 0 };
const TOMBSTONE: Settlement = Settlement::Found(Row::Tombstone);

fn id(number: u128) -> ClaimId {
    ClaimId(uuid::Uuid::from_u128(number))
}

fn claim(number: u128, idempotent: bool) -> Claim {
    let fingerprint = Fingerprint { request: Digest("request".into()), parts: None, credential: None, context: None };
    let barrier = Some(BarrierUse { id: Digest("barrier".into()), is_grpc: false });
    Claim { id: id(number), fingerprint, idempotent, ttl: Duration::from_secs(1), barrier, settled_at: None }
}

fn own(status: u16) -> StoredResponse {
    StoredResponse { status, headers: Headers::default(), body: "own".into(), trailers: None }
}

fn responded(status: u16) -> Ending {
    Ending::Responded { status, response: Some(own(status)) }
}

/// Its first delivery has overrun, and the barrier is being asked about it.
fn in_doubt() -> Entry {
    let mut entry = Entry::default();
    entry.claim(&claim(1, false), NOW);
    assert_eq!(entry.begin_settling(Reach::InDoubt, NOW), []);
    entry.record(id(1), Ending::Overran);
    assert_eq!(entry.begin_settling(Reach::InDoubt, NOW).len(), 1);
    entry
}

#[test]
fn running_into_the_tombstone_is_no_refusal_in_whichever_order_the_two_are_heard_of() {
    for is_recorded_first in [true, false] {
        let mut entry = in_doubt();
        is_recorded_first.then(|| entry.record(id(1), responded(409)));
        entry.settle(id(1), &TOMBSTONE);
        entry.record(id(1), responded(409));
        assert_eq!(entry.claim(&claim(2, false), NOW), Decision::Deliver);
    }
}

#[test]
fn a_success_past_the_tombstone_stands_and_is_known_for_one_however_often_it_is_recorded() {
    let mut entry = in_doubt();
    entry.settle(id(1), &TOMBSTONE);
    entry.record(id(1), responded(201));
    assert!(entry.was_fenced(id(1)));
    assert_eq!(entry.claim(&claim(2, false), NOW), Decision::Replay(own(201)));
}

#[test]
fn the_services_own_response_takes_the_place_of_its_row() {
    let mut entry = in_doubt();
    entry.settle(id(1), &Settlement::Found(Row::Committed { status: None, body: None }));
    assert_eq!(entry.claim(&claim(2, false), NOW), Decision::ResponseNotStored);
    entry.record(id(1), responded(201));
    assert_eq!(entry.claim(&claim(2, false), NOW), Decision::Replay(own(201)));
}

#[test]
fn a_409_after_a_fenced_delivery_does_not_end_an_idempotent_call() {
    let mut entry = in_doubt();
    entry.settle(id(1), &TOMBSTONE);
    entry.claim(&claim(2, true), NOW);
    entry.record(id(2), responded(409));
    assert!(!entry.replays(id(2), NOW));
    assert_eq!(entry.claim(&claim(3, false), NOW), Decision::Replay(own(409)));
    assert_eq!(entry.claim(&claim(3, true), NOW), Decision::Deliver);
}

#[test]
fn a_token_whose_row_may_have_been_deleted_is_not_looked_for() {
    let (mut entry, later) = (in_doubt(), Moment { now: millis(RETENTION) - MARGIN, ..NOW });
    assert_eq!((entry.begin_settling(Reach::All, later), entry.read(later).barrier), (vec![], BarrierState::Absent));
    assert_eq!(entry.claim(&claim(2, false), later), Decision::OutcomeUnknown);
}

#[test]
fn outages_that_follow_each_other_do_not_keep_a_silent_delivery_from_its_barrier() {
    for (now, has_barrier, is_due) in
        [(LONGEST_SILENCE - 1, true, false), (LONGEST_SILENCE, true, true), (LONGEST_SILENCE, false, false)]
    {
        let (mut entry, just_back) = (Entry::default(), Moment { now, listening_since: now });
        let first = claim(1, false);
        entry.claim(&Claim { barrier: first.barrier.clone().filter(|_| has_barrier), ..first }, NOW);
        entry.give_up_on_the_silent(just_back);
        assert_eq!(entry.hangs_on_earlier(&claim(2, false), just_back), is_due);
    }
}
