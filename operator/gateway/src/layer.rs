//! A tower layer from an async function that takes a request and the rest of the stack.

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use futures::{FutureExt, future::NeverError};
use tower::{Layer, Service, ServiceExt};

pub struct Filter<F>(pub F);

#[derive(Clone)]
pub struct Filtered<F, S> {
    filter: F,
    next: S,
}

/// The rest of the stack.
pub trait Next<Request, Response> {
    fn run(self, request: Request) -> impl Future<Output = Response> + Send;
}

impl<S, Request: Send> Next<Request, S::Response> for S
where
    S: Service<Request, Error = Infallible, Future: Send> + Send,
{
    fn run(self, request: Request) -> impl Future<Output = S::Response> + Send {
        self.oneshot(request).map(|Ok(response)| response)
    }
}

impl<F: Clone, S> Layer<S> for Filter<F> {
    type Service = Filtered<F, S>;

    fn layer(&self, next: S) -> Self::Service {
        Filtered { filter: self.0.clone(), next }
    }
}

impl<F: Fn(Request, S) -> R, S: Clone, Request, R: Future> Service<Request> for Filtered<F, S> {
    type Response = R::Output;
    type Error = Infallible;
    type Future = NeverError<R>;

    /// [`Next::run`] waits until the rest is ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        (self.filter)(request, self.next.clone()).never_error()
    }
}
