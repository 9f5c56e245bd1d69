//! The search for the most users at once that meet the SLOs. It does no I/O.

/// The search stops doubling here.
pub const MOST_USERS: usize = 16_384;

/// The highest concurrency that `passes`, from doubling `start` and then halving the bracket. It is 0 if one user fails.
pub fn search<E>(start: usize, mut passes: impl FnMut(usize) -> Result<bool, E>) -> Result<usize, E> {
    let mut highest_pass = 0;
    let mut lowest_fail = None;
    let mut users = start.min(MOST_USERS);
    while users > highest_pass {
        if passes(users)? {
            highest_pass = users;
        } else {
            lowest_fail = Some(users);
        }
        users = lowest_fail.map_or((2 * users).min(MOST_USERS), |fail| highest_pass.midpoint(fail));
    }
    Ok(highest_pass)
}

#[test]
fn the_answer_is_exact_from_any_start() {
    for (start, most) in [(1, 0), (1, 1), (1, 37), (64, 37), (5, 0), (3, 1 << 20)] {
        assert_eq!(search(start, |users| Ok::<_, ()>(users <= most)), Ok(most.min(MOST_USERS)));
    }
}
