//! What the scheduler needs to know of the place where its batches are committed.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::task::Poll;

use tokio::sync::{oneshot, watch};

use crate::model::Fault;

pub trait Storage: std::fmt::Debug + Send + Sync {
    /// Whether the disk has space. If not, new nodes, apps and tasks are refused,
    /// and the work that is there goes on.
    fn has_room(&self) -> bool;

    /// True while a commit waits for disk space. Every call is then refused, and none is left waiting.
    fn stalled(&self) -> watch::Receiver<bool>;
}

/// The answer, unless commits stall before it comes.
pub(super) async fn await_answer<T>(
    mut answer: oneshot::Receiver<T>,
    stalled: Option<watch::Receiver<bool>>,
) -> Result<T, Fault> {
    let mut stall = pin!(async {
        let Some(mut stalled) = stalled else { return pending().await };
        if stalled.wait_for(|&stalled| stalled).await.is_ok() {
            Fault::Unconfirmed
        } else {
            Fault::Stopped
        }
    });
    poll_fn(|context| match Pin::new(&mut answer).poll(context) {
        Poll::Ready(answer) => Poll::Ready(answer.map_err(|_| Fault::Stopped)),
        Poll::Pending => stall.as_mut().poll(context).map(Err),
    })
    .await
}
