use proptest::{prelude::*, test_runner::RngSeed};
use sagamesh_wire::SlowCall;

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const GOOD: Health = Health::Good { took: Duration::ZERO };
const RULE: BreakerRule = BreakerRule {
    scope: 0,
    consecutive_failures: 3,
    failure_rate: 50,
    slow_call: Some(SlowCall { longer_than: SECOND, rate: 50 }),
    window: Duration::from_secs(10),
    minimum_calls: 20,
    open_for: Duration::from_secs(10),
    probes: 1,
};

/// Whether the call was let through.
fn call(breaker: &mut Breaker, rule: &BreakerRule, health: Health, now: Instant) -> bool {
    breaker.admit(rule, now).map(|ticket| breaker.record(ticket, health, rule, now)).is_some()
}

#[test]
fn opens_on_the_third_failure_in_a_row_and_closes_on_a_good_probe() {
    let start = Instant::now();
    let mut breaker = Breaker::new(start);
    for health in [Health::Bad, Health::Bad, GOOD, Health::Bad, Health::Bad, Health::Bad] {
        assert!(breaker.is_closed() && call(&mut breaker, &RULE, health, start));
    }
    assert!(!call(&mut breaker, &RULE, GOOD, start + 4 * SECOND));
    assert!(call(&mut breaker, &RULE, GOOD, start + 11 * SECOND));
    assert!(breaker.is_closed());
}

#[test]
fn opens_on_a_rate_of_failures_or_slow_calls_once_enough_were_made() {
    for unhealthy in [Health::Bad, Health::Good { took: 2 * SECOND }] {
        let now = Instant::now();
        let mut breaker = Breaker::new(now);
        let admitted =
            [unhealthy, GOOD].into_iter().cycle().take(40).filter(|&health| call(&mut breaker, &RULE, health, now));
        assert_eq!(admitted.count(), 20);
    }
}

#[test]
fn failures_that_have_left_the_window_do_not_count() {
    let start = Instant::now();
    let mut breaker = Breaker::new(start);
    for (second, health) in [Health::Bad, GOOD].into_iter().cycle().take(100).enumerate() {
        assert!(call(&mut breaker, &RULE, health, start + second as u32 * SECOND));
    }
}

#[derive(Clone, Debug)]
enum Event {
    Begin,
    End(usize, Health),
    Wait(u64),
}

fn event() -> impl Strategy<Value = Event> {
    let health = prop_oneof![
        Just(Health::Bad),
        Just(Health::Untold),
        (0..2000u64).prop_map(|millis| Health::Good { took: Duration::from_millis(millis) })
    ];
    prop_oneof![
        3 => Just(Event::Begin),
        3 => (any::<usize>(), health).prop_map(|(which, health)| Event::End(which, health)),
        1 => (0..12_000u64).prop_map(Event::Wait),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn no_sequence_of_events_wedges_it_or_lets_a_flood_through(
        probes in 1..4u32,
        consecutive_failures in 1..4u32,
        events in prop::collection::vec(event(), 0..120),
    ) {
        let rule = BreakerRule { probes, consecutive_failures, minimum_calls: 6, ..RULE };
        let mut now = Instant::now();
        let (mut breaker, mut in_flight) = (Breaker::new(now), Vec::new());
        for event in events {
            match event {
                Event::Begin => in_flight.extend(breaker.admit(&rule, now)),
                Event::End(_, _) if in_flight.is_empty() => {}
                Event::End(which, health) => breaker.record(in_flight.remove(which % in_flight.len()), health, &rule, now),
                Event::Wait(millis) => now += Duration::from_millis(millis),
            }
            let mut copy = breaker.clone();
            let let_through = (0..10).filter(|_| copy.admit(&rule, now).is_some()).count();
            prop_assert!(breaker.is_closed() || let_through <= probes as usize);
        }
        // The calls still in flight never come back, and the endpoint is well again.
        for _ in 0..8 {
            now += rule.open_for;
            prop_assert!(call(&mut breaker, &rule, GOOD, now));
        }
        prop_assert!(breaker.is_closed());
    }
}
