//! Sends a large answer a piece at a time. Copying megabytes to a socket at once would hold up the other
//! calls of the same thread.

use std::error::Error;
use std::future::poll_fn;
use std::pin::Pin;

use actix_web::body::{BodySize, BoxBody, MessageBody, SizedStream};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::middleware::Next;
use actix_web::web::Bytes;
use futures_util::Stream;

const PIECE_BYTES: usize = 128 << 10;

pub async fn send_in_pieces(
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    Ok(next.call(request).await?.map_body(|_, body| match body.size() {
        BodySize::Sized(bytes) if bytes > PIECE_BYTES as u64 => {
            SizedStream::new(bytes, pieces(body)).boxed()
        }
        _ => body,
    }))
}

fn pieces(body: BoxBody) -> impl Stream<Item = Result<Bytes, Box<dyn Error>>> {
    futures_util::stream::try_unfold((body, Bytes::new()), |(mut body, mut rest)| async move {
        if rest.is_empty() {
            match poll_fn(|context| Pin::new(&mut body).poll_next(context)).await {
                Some(more) => rest = more?,
                None => return Ok(None),
            }
        } else {
            tokio::task::yield_now().await;
        }
        let piece = rest.split_to(rest.len().min(PIECE_BYTES));
        Ok(Some((piece, (body, rest))))
    })
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::{FutureExt, StreamExt};

    use super::*;

    #[test]
    fn the_thread_is_given_up_between_the_pieces_of_an_answer() {
        let whole: Vec<u8> = (0..=250).cycle().take(3 * PIECE_BYTES + 1).collect();
        let (mut stream, mut sent, mut pauses) = (pin!(pieces(whole.clone().boxed())), vec![], 0);
        loop {
            match stream.next().now_or_never() {
                Some(Some(piece)) => sent.extend(piece.unwrap()),
                Some(None) => break,
                None => pauses += 1,
            }
        }
        assert!(sent == whole);
        assert_eq!(pauses, 3);
    }
}
