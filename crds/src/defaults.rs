//! What holds where a resource leaves a field out. A section that can be written as `{}` has its own in its `Default`.

use crate::Duration;

// Saga and Subscription

pub const CALL_TIMEOUT: Duration = Duration::seconds(30);
pub const CALL_ATTEMPTS: u32 = 3;
pub const CALL_LONGEST_BACKOFF: Duration = Duration::seconds(60);
pub const SETTLE_TIMEOUT: Duration = Duration::seconds(60);
pub const STUCK_AFTER: Duration = Duration::seconds(600);
pub const LOCKS_TIMEOUT: Duration = Duration::seconds(600);
pub const POLL_EVERY: Duration = Duration::seconds(5);
pub const POLL_TIMEOUT: Duration = Duration::seconds(3600);
pub const RETENTION: Duration = Duration::seconds(168 * 3600);
/// With the default backoff, these ride out about ten minutes.
pub const DELIVERY_ATTEMPTS: u32 = 20;

// Outbox

pub const OUTBOX_RETENTION: Duration = Duration::seconds(3600);

// CircuitPolicy. Those of `idempotency` are in `sagamesh_wire::Idempotency`, since a sidecar needs them without a policy.

pub const RETRY_LONGEST_BACKOFF: Duration = Duration::seconds(5);
pub const SLOW_CALL_RATE: u32 = 50;
pub const FALLBACK_STATUS: u16 = 200;

// ApiGateway

pub const AGGREGATE_TIMEOUT: Duration = Duration::seconds(5);
pub const START_WAIT: Duration = Duration::seconds(10);
pub const COMPENSATED_STATUS: u16 = 422;
