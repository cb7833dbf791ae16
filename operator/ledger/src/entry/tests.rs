use std::time::Duration;

use proptest::{prelude::*, test_runner::RngSeed};
use sagamesh_wire::{Digest, Headers, ServiceName};

use super::*;

fn at(now: Millis) -> Moment {
    Moment { now, listening_since: 0 }
}

fn id(number: usize) -> ClaimId {
    ClaimId(uuid::Uuid::from_u128(number as u128))
}

fn claim(number: usize, idempotent: bool) -> Claim {
    let fingerprint = Fingerprint {
        request: Digest("request".into()),
        parts: None,
        credential: Some(Digest("first".into())),
        context: None,
    };
    Claim { id: id(number), fingerprint, idempotent, ttl: Duration::from_secs(1), barrier: None, settled_at: None }
}

fn respond(status: u16) -> StoredResponse {
    StoredResponse { status, headers: Headers::default(), body: "body".into(), trailers: None }
}

fn responded(status: u16) -> Ending {
    Ending::Responded { status, response: Some(respond(status)) }
}

fn after(ending: Option<Ending>) -> Entry {
    let mut entry = Entry::default();
    assert_eq!(entry.claim(&claim(0, false), at(0)), Decision::Deliver);
    ending.into_iter().for_each(|ending| entry.record(id(0), ending));
    entry
}

#[test]
fn a_repeat_gets_what_the_table_says() {
    use Decision::*;
    for (ending, now, plain, idempotent) in [
        (None, 9_999, Running, Running),
        (None, 10_000, OutcomeUnknown, Deliver),
        (Some(responded(201)), 0, Replay(respond(201)), Replay(respond(201))),
        (Some(responded(402)), 0, Replay(respond(402)), Replay(respond(402))),
        (Some(Ending::Responded { status: 200, response: None }), 0, ResponseNotStored, ResponseNotStored),
        (Some(Ending::Released), 0, Deliver, Deliver),
        (Some(responded(500)), 0, Replay(respond(500)), Deliver),
        (Some(Ending::Died), 0, OutcomeUnknown, Deliver),
        (Some(Ending::Overran), 0, OutcomeUnknown, Deliver),
    ] {
        assert_eq!(after(ending.clone()).claim(&claim(1, false), at(now)), plain, "{ending:?}");
        assert_eq!(after(ending.clone()).claim(&claim(1, true), at(now)), idempotent, "{ending:?}");
        let mut closed = after(ending);
        closed.close();
        assert_eq!(closed.claim(&claim(1, true), at(now)), Closed { diverted_to: None });
    }
}

#[test]
fn silence_counts_only_while_the_operator_listens() {
    let moment = Moment { now: 60_000, listening_since: 55_000 };
    assert_eq!(after(None).claim(&claim(1, true), moment), Decision::Running);
}

#[test]
fn a_silent_claim_that_was_delivered_again_stays_silent_until_it_is_heard() {
    let (mut entry, restarted) = (after(None), Moment { now: 30_000, listening_since: 30_000 });
    assert_eq!(entry.claim(&claim(1, true), at(20_000)), Decision::Deliver);
    entry.record(id(1), responded(200));
    assert_eq!(entry.read(restarted).activity, Activity::Awaited);
    entry.renew(id(0), 30_000);
    assert_eq!(entry.read(restarted).activity, Activity::Running);
}

#[test]
fn another_request_or_credential_sees_nothing() {
    let (mut request, mut credential) = (claim(1, true), claim(1, true));
    request.fingerprint.request = Digest("other".into());
    credential.fingerprint.credential = Some(Digest("other".into()));
    assert_eq!(after(Some(responded(200))).claim(&request, at(0)), Decision::KeyReused);
    assert_eq!(after(Some(responded(200))).claim(&credential, at(0)), Decision::CredentialChanged);
    assert_eq!(after(Some(Ending::Released)).claim(&credential, at(0)), Decision::Deliver);
}

#[test]
fn an_upload_is_known_by_its_bytes_or_by_its_parts() {
    let upload = |number, request: &str, parts: Option<&str>| {
        let mut claim = claim(number, false);
        claim.fingerprint.request = Digest(request.into());
        claim.fingerprint.parts = parts.map(|parts| Digest(parts.into()));
        claim
    };
    // The entries and the sidecars of 0.1.0 have no digest of the parts.
    for (first, (request, parts), expected) in [
        (None, ("a", Some("p")), Decision::Running),
        (Some("p"), ("a", None), Decision::Running),
        (Some("p"), ("b", Some("p")), Decision::Running),
        (Some("p"), ("b", Some("q")), Decision::KeyReused),
        (None, ("b", None), Decision::KeyReused),
    ] {
        let mut entry = Entry::default();
        entry.claim(&upload(0, "a", first), at(0));
        assert_eq!(entry.claim(&upload(1, request, parts), at(0)), expected, "{first:?} {request} {parts:?}");
    }
}

#[test]
fn a_release_that_overtakes_its_claim_still_voids_it() {
    let mut entry = Entry::default();
    entry.record(id(0), Ending::Released);
    assert_ne!(entry.claim(&claim(0, false), at(0)), Decision::Deliver);
    assert_eq!(entry.claim(&claim(1, false), at(0)), Decision::Deliver);
}

#[test]
fn after_a_possible_effect_only_a_success_settles_the_key() {
    for (second, done) in [(responded(404), false), (Ending::Released, false), (responded(200), true)] {
        let mut entry = after(Some(Ending::Died));
        assert_eq!(entry.claim(&claim(1, true), at(0)), Decision::Deliver);
        entry.record(id(1), second);
        let reading = entry.read(at(0));
        assert!(reading.is_done() == done && !reading.shows_no_delivery());
    }
}

#[test]
fn a_late_record_replaces_its_unknown_even_after_closing() {
    let mut entry = after(Some(Ending::Overran));
    entry.close();
    entry.record(id(0), responded(201));
    entry.record(id(0), Ending::Overran);
    assert_eq!(entry.read(at(0)), Reading { status: Some(201), response: Some(respond(201)), ..Reading::default() });
}

#[test]
fn only_a_key_without_effect_is_diverted() {
    let to = ServicePort { service: ServiceName::new("shop", "backup"), port: 80 };
    assert!(!after(None).divert(&to, at(0)) && !after(Some(responded(500))).divert(&to, at(0)));
    let mut entry = after(Some(Ending::Released));
    assert!(entry.divert(&to, at(0)));
    assert_eq!(entry.claim(&claim(1, false), at(0)), Decision::Closed { diverted_to: Some(to) });
}

#[derive(Clone, Debug)]
enum Event {
    Claim,
    /// The sidecar stops waiting for a decision, and releases the claim before or after it arrives.
    GiveUp {
        release_first: bool,
    },
    /// One granted claim ends like this. Its record is sent later.
    End(usize, u16),
    Record(usize),
    Renew(usize),
    Close,
    Wait(Millis),
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        30 => Just(Event::Claim),
        10 => any::<bool>().prop_map(|release_first| Event::GiveUp { release_first }),
        30 => (any::<usize>(), prop::sample::select(&[0, 429, 429, 429, 429, 200, 402, 500, 503])).prop_map(|(n, s)| Event::End(n, s)),
        40 => any::<usize>().prop_map(Event::Record),
        5 => any::<usize>().prop_map(Event::Renew),
        1 => Just(Event::Close),
        10 => (0..15_000i64).prop_map(Event::Wait),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn no_sequence_of_events_delivers_a_key_twice(events in prop::collection::vec(event(), 0..150)) {
        let (mut entry, mut now) = (Entry::default(), 0);
        let (mut running, mut records) = (Vec::new(), Vec::<(ClaimId, Ending)>::new());
        // Deliveries that are running, or ended otherwise than by being declined.
        let mut undeclined = 0;
        for (number, event) in events.into_iter().enumerate() {
            match event {
                Event::Claim => {
                    if entry.claim(&claim(number, false), at(now)) == Decision::Deliver {
                        prop_assert!(undeclined == 0 && !entry.is_closed());
                        undeclined += 1;
                        running.push(id(number));
                    }
                }
                Event::GiveUp { release_first } => {
                    if release_first { entry.record(id(number), Ending::Released) } else { records.push((id(number), Ending::Released)) }
                    entry.claim(&claim(number, false), at(now));
                }
                Event::End(which, status) if !running.is_empty() => {
                    undeclined -= i32::from(status == 429);
                    let ending = match status { 0 => Ending::Died, 429 => Ending::Released, _ => responded(status) };
                    records.push((running.remove(which % running.len()), ending));
                }
                Event::Record(which) if !records.is_empty() => {
                    let (id, ending) = records[records.len() - 1 - which % records.len().min(3)].clone();
                    entry.record(id, ending);
                }
                Event::Renew(which) if !running.is_empty() => entry.renew(running[which % running.len()], now),
                Event::Close => entry.close(),
                Event::Wait(millis) => now += millis,
                Event::End(..) | Event::Record(_) | Event::Renew(_) => {}
            }
            prop_assert!(undeclined == 0 || !entry.read(at(now)).shows_no_delivery());
            prop_assert!(entry.claims.len() <= MAX_CLAIMS);
        }
    }
}
