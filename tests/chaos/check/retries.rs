//! Check 6: the retry queue was used, and nothing left it before its time.

use crate::plan::Fault;
use crate::process::lock;
use crate::world::World;

pub fn check(world: &World) {
    let (moved, early) = {
        let tap = lock(&world.tap);
        (tap.moved, tap.early.clone())
    };
    world.count("moved_to_retry", moved);
    early.into_iter().for_each(|text| world.fail("6 early", text));
    let was_throttled = lock(&world.report).faults.contains_key(&format!("{:?}", Fault::TenantThrottled));
    if was_throttled && moved == 0 {
        world.fail("6 unused", "a tenant was throttled, and nothing moved to the retry queue".into());
    }
}
