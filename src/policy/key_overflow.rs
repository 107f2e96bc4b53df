//! Which of a key's ready messages move to the retry queue, untried and at no cost, and until when.

use std::time::{Duration, Instant};

use super::MessageId;
use super::attempts::jittered;
use super::key_health::KeyHealth;
use super::key_queues::{KeyQueue, KeyQueues};
use super::placement::{LONG_FREE_WAIT, WORTH_MOVING};

/// A key that is out keeps so many here, to be probed with.
const KEPT: usize = 4;
/// One that is only slow, or held by a limit, keeps what it sends in this time.
const KEPT_FOR: Duration = Duration::from_secs(1);
/// Where nobody knows when a key will go on, its messages wait half as long as it has been stuck, within these bounds.
const UNKNOWN_WAITS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
/// A long queue of those comes back no faster than this, or moving it to and fro would take all the sidecar's time.
const RETURN_GAP: Duration = Duration::from_millis(2);
const LONGEST_BOOKING: Duration = Duration::from_secs(3600);
/// Where it is not certain that moving a queue helps, it is spread over no more than this.
const SHORT_BOOKING: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub struct Pressure {
    /// Half of the window, or of the memory, is taken.
    pub is_crowded: bool,
    /// And the app is healthy, so other keys' messages could be sent.
    pub needs_room: bool,
    /// The app could take more, if only those could be pulled.
    pub has_idle_slots: bool,
    pub batch: usize,
}

/// Each with its due time. One that cannot move must not take up a time, or those after it would wait longer.
pub fn overflow(
    now: Instant,
    (keys, can_move): (&mut KeyQueues, impl Fn(&MessageId) -> bool),
    health: &KeyHealth,
    pressure: Pressure,
    random: &mut fastrand::Rng,
) -> Vec<(MessageId, Instant)> {
    let (rate, mut moves) = (keys.rules().rate, Vec::new());
    let least = if pressure.is_crowded { WORTH_MOVING } else { LONG_FREE_WAIT };
    for (key, queue) in keys.iter_mut().filter(|(_, queue)| queue.len() > 0) {
        let oldest_first = queue.retries.iter().chain(&queue.new).copied().filter(&can_move);
        if let Some(until) = health.paused_until(now, key).filter(|until| *until > now + least) {
            moves.extend(oldest_first.map(|id| (id, until)));
        } else if let Some(began) = health.outage(now, key).filter(|began| pressure.is_crowded || now > *began + least)
        {
            for id in oldest_first.take(queue.len().saturating_sub(KEPT)) {
                moves.push((id, unknown_return(now, now - began, &mut queue.booked_until, random)));
            }
        } else if pressure.needs_room {
            book(now, (queue, &can_move), rate.unwrap_or_default(), pressure, &mut moves, random);
        }
    }
    moves
}

/// They fall due at twice the key's pace, so that it is never left idle.
fn book(
    now: Instant,
    (queue, can_move): (&mut KeyQueue, impl Fn(&MessageId) -> bool),
    rate: Duration,
    Pressure { has_idle_slots, batch, .. }: Pressure,
    moves: &mut Vec<(MessageId, Instant)>,
    random: &mut fastrand::Rng,
) {
    let silence = if queue.in_flight > 0 { now - queue.last_heard } else { Duration::ZERO };
    let gap = rate.max(queue.latency.max(silence).div_f64((queue.level.max(1) * batch) as f64));
    let kept = (KEPT_FOR.div_duration_f64(gap) as usize).max(KEPT);
    // With every request in use, this only finds other keys, if there are any. A quick key soon shows them anyway.
    let is_worth_it = has_idle_slots || (gap > RETURN_GAP && queue.booked_until < now + SHORT_BOOKING);
    if gap.is_zero() || queue.len() / 2 <= kept || !is_worth_it {
        return;
    }
    let may_hang = silence > rate.max(2 * queue.latency);
    for id in queue.retries.iter().chain(&queue.new).skip(kept).filter(|id| can_move(id)) {
        if may_hang {
            moves.push((*id, unknown_return(now, silence, &mut queue.booked_until, random)));
        } else {
            queue.booked_until = (queue.booked_until.max(now + KEPT_FOR / 2) + gap / 2).min(now + LONGEST_BOOKING);
            moves.push((*id, queue.booked_until));
        }
    }
}

fn unknown_return(now: Instant, stuck_for: Duration, booked: &mut Instant, random: &mut fastrand::Rng) -> Instant {
    *booked = (now.max(*booked) + RETURN_GAP).min(now + SHORT_BOOKING);
    (now + jittered((stuck_for / 2).clamp(UNKNOWN_WAITS.0, UNKNOWN_WAITS.1), random)).max(*booked)
}
