//! Turns wgpu's errors and panics into status codes.

use std::cell::RefCell;
use std::panic::{catch_unwind, AssertUnwindSafe};

#[repr(u32)]
#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Ok = 0,
    Failed = 1,
    OutOfMemory = 2,
    DeviceLost = 3,
}

pub struct Failure(pub Status, pub String);
pub type Outcome = Result<(), Failure>;

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Failure(Status::Failed, error.to_string())
    }
}

thread_local! {
    // wgpu reports an error on the thread whose call caused it.
    static REPORTED: RefCell<Option<Failure>> = const { RefCell::new(None) };
    static LAST_MESSAGE: RefCell<String> = const { RefCell::new(String::new()) };
}

/// The uncaptured-error callback: it only records.
pub fn record(error: wgpu::Error) {
    let status = match error {
        wgpu::Error::OutOfMemory { .. } => Status::OutOfMemory,
        _ => Status::Failed,
    };
    let _ = REPORTED.try_with(|slot| {
        slot.borrow_mut()
            .get_or_insert(Failure(status, error.to_string()));
    });
}

/// Fails if wgpu has reported an error during the current call.
pub fn check() -> Outcome {
    match REPORTED.try_with(|slot| slot.take()) {
        Ok(Some(failure)) => Err(failure),
        _ => Ok(()),
    }
}

/// Runs `body`, catching panics and errors that wgpu reports on the side.
pub fn attempt(body: impl FnOnce() -> Outcome) -> Outcome {
    let _ = check();
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        Err(Failure(Status::Failed, text.unwrap_or("panic").to_owned()))
    });
    check().and(outcome)
}

pub fn report(outcome: Outcome) -> Status {
    match outcome {
        Ok(()) => Status::Ok,
        Err(Failure(status, message)) => {
            let _ = LAST_MESSAGE.try_with(|slot| slot.replace(message));
            status
        }
    }
}

#[no_mangle]
pub unsafe extern "C" fn fb_last_error(text: *mut u8, capacity: usize) {
    let field = std::slice::from_raw_parts_mut(text, capacity);
    field[0] = 0;
    let _ = LAST_MESSAGE.try_with(|slot| crate::copy_text(field, &slot.borrow()));
}
