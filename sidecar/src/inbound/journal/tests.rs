use sagamesh_wire::{EntryKey, Headers, ServiceName, StoredResponse};

use super::*;

const TTL: Duration = Duration::from_secs(1);

fn entry() -> EntryId {
    EntryId { service: ServiceName::new("shop", "payments"), key: EntryKey::Saga("key".into()) }
}

fn responded(bytes: usize) -> Ending {
    let response =
        StoredResponse { status: 201, headers: Headers::default(), body: vec![b'x'; bytes].into(), trailers: None };
    Ending::Responded { status: 201, response: Some(response) }
}

fn ending_of(record: OperatorRequest) -> Ending {
    let OperatorRequest::Record { ending, .. } = record else { panic!("{record:?}") };
    ending
}

fn owed(directory: &Path) -> Vec<Ending> {
    Journal::open(directory).unwrap().1.into_iter().map(|(record, _)| ending_of(record)).collect()
}

#[test]
fn a_page_that_is_cut_off_anywhere_never_says_more_than_is_true() {
    let asking =
        Note::Asking { entry: Cow::Owned(entry()), claim: ClaimId::random(), ttl: TTL, boot: Some("first".into()) }
            .to_line();
    let page = [asking.clone(), Note::Leaving.to_line(), Note::Ended(Cow::Owned(responded(3))).to_line()].concat();
    for length in 0..=page.len() {
        // A line is whole without its line break.
        let expected = match length + 1 {
            end if end < asking.len() => None,
            end if end <= asking.len() + 1 => Some(Ending::Released),
            end if end < page.len() => Some(Ending::Overran),
            _ => Some(responded(3)),
        };
        assert_eq!(recover(&page[..length], Some("first")).map(ending_of), expected, "{length}");
        for boot in [Some("second"), None] {
            assert_ne!(recover(&page[..length], boot).map(ending_of), Some(Ending::Released), "{length}");
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_next_process_owes_the_records_of_the_open_claims_until_it_clears_them() {
    let directory = tempfile::tempdir().unwrap();
    {
        let (journal, _) = Journal::open(directory.path()).unwrap();
        assert!(Journal::open(directory.path()).is_err(), "it is in use");
        let [_asked, mut left, mut answered, mut recorded] =
            [(); 4].map(|()| journal.note_asking(&entry(), ClaimId::random(), TTL));
        for page in [&mut left, &mut answered, &mut recorded] {
            page.note_leaving().unwrap();
        }
        answered.note_ending(&responded(1));
        recorded.note_ending(&responded(2));
        recorded.clear();
    }
    for _ in 0..2 {
        assert_eq!(owed(directory.path()), [Ending::Released, Ending::Overran, responded(1)]);
    }
    Journal::open(directory.path()).unwrap().1.into_iter().for_each(|(_, page)| page.clear());
    assert_eq!(owed(directory.path()), []);
}

#[test]
#[cfg(target_os = "linux")]
fn a_page_that_is_used_again_keeps_nothing_of_its_last_claim() {
    for bytes in [10, 2 * SMALL_PAGE] {
        let directory = tempfile::tempdir().unwrap();
        {
            let (journal, _) = Journal::open(directory.path()).unwrap();
            let mut page = journal.note_asking(&entry(), ClaimId::random(), TTL);
            page.note_leaving().unwrap();
            page.note_ending(&responded(bytes));
            page.clear();
            assert!(fs::read(journal.path(0)).unwrap().iter().all(|&byte| byte == 0));
            journal.note_asking(&entry(), ClaimId::random(), TTL);
        }
        assert_eq!(owed(directory.path()), [Ending::Released]);
    }
}

#[test]
fn a_response_that_does_not_fit_leaves_its_delivery_in_doubt() {
    let directory = tempfile::tempdir().unwrap();
    {
        let (journal, _) = Journal::open(directory.path()).unwrap();
        journal.shelf.lock().bytes = MAX_BYTES - 15;
        for _ in 0..2 {
            let mut page = journal.note_asking(&entry(), ClaimId::random(), TTL);
            page.note_leaving().unwrap();
            page.note_ending(&responded(10));
        }
    }
    assert_eq!(owed(directory.path()), [responded(10), Ending::Overran]);
}

#[test]
fn nothing_may_leave_while_a_page_that_cannot_be_changed_says_that_nothing_has() {
    let directory = tempfile::tempdir().unwrap();
    let (journal, _) = Journal::open(directory.path()).unwrap();
    let mut page = journal.note_asking(&entry(), ClaimId::random(), TTL);
    page.0.as_mut().unwrap().file = File::open(journal.path(0)).unwrap();
    assert!(page.note_leaving().is_err());
}
