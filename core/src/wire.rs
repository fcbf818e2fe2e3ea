//! Conversion between protobuf messages and checked values.
//!
//! Only a conversion makes a [`Malformed`]. Converting a value to a message gives the same bytes as the first release
//! wrote for it, because log entries, snapshots and the names of receipts depend on those bytes.

use bytes::Bytes;
use tonic::Status;

use crate::{Fault, Refusal};

/// Why a message could not become a value. Each variant names the part of the message that is at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("{0} is missing")]
    Missing(&'static str),
    #[error("{0} is not valid")]
    Invalid(&'static str),
    /// A later release may have written the message.
    #[error("{0} is unknown to this release")]
    Unknown(&'static str),
}

impl From<Malformed> for Fault {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl From<Malformed> for Refusal {
    fn from(malformed: Malformed) -> Self {
        Self::Fault(malformed.into())
    }
}

impl From<Malformed> for Status {
    fn from(malformed: Malformed) -> Self {
        Refusal::from(malformed).status_saying(format!("the message is malformed: {malformed}"))
    }
}

/// A checked value that travels, or is stored, as a protobuf message.
pub trait Wire: Sized {
    type Message;

    fn from_message(message: Self::Message) -> Result<Self, Malformed>;
    fn to_message(&self) -> Self::Message;
}

/// Converts a field that must be present.
pub fn required<T: Wire>(field: Option<T::Message>, what: &'static str) -> Result<T, Malformed> {
    T::from_message(field.ok_or(Malformed::Missing(what))?)
}

/// Converts the number of a protobuf enum. An unknown number is refused, never taken for the enum's default.
pub fn known<E: TryFrom<i32>>(number: i32, what: &'static str) -> Result<E, Malformed> {
    E::try_from(number).map_err(|_| Malformed::Unknown(what))
}

/// Refuses a message unless a condition on `what` holds.
pub fn check(holds: bool, what: &'static str) -> Result<(), Malformed> {
    if holds { Ok(()) } else { Err(Malformed::Invalid(what)) }
}

/// Implements [`Wire`] for a struct whose fields have the same names as its message's. The fields after a semicolon
/// are submessages that must be present.
#[macro_export]
macro_rules! wire_struct {
    ($type:ty = $message:path { $($field:ident),* $(; $($required:ident),*)? }) => {
        impl $crate::Wire for $type {
            type Message = $message;

            #[inline]
            fn from_message(_message: $message) -> Result<Self, $crate::Malformed> {
                Ok(Self {
                    $($field: $crate::Wire::from_message(_message.$field)?,)*
                    $($($required: $crate::wire::required(_message.$required, stringify!($required))?,)*)?
                })
            }

            #[inline]
            fn to_message(&self) -> $message {
                $message {
                    $($field: $crate::Wire::to_message(&self.$field),)*
                    $($($required: Some($crate::Wire::to_message(&self.$required)),)*)?
                }
            }
        }
    };
}

/// Implements [`Wire`] for an enum whose variants have the same names as a protobuf enum's.
macro_rules! wire_enum {
    ($type:ty = $message:ty { $($variant:ident),* }) => {
        impl $crate::Wire for $type {
            type Message = i32;

            fn from_message(number: i32) -> Result<Self, $crate::Malformed> {
                type Message = $message;
                Ok(match $crate::wire::known(number, concat!("the ", stringify!($type)))? {
                    $(Message::$variant => Self::$variant,)*
                })
            }

            fn to_message(&self) -> i32 {
                match self {
                    $(Self::$variant => <$message>::$variant.into(),)*
                }
            }
        }
    };
}
pub(crate) use wire_enum;

macro_rules! always_valid {
    ($($type:ty),*) => {$(
        impl Wire for $type {
            type Message = Self;

            #[inline]
            fn from_message(message: Self) -> Result<Self, Malformed> {
                Ok(message)
            }

            #[inline]
            fn to_message(&self) -> Self {
                self.clone()
            }
        }
    )*};
}
always_valid!(bool, u32, u64, i64, String, Bytes);

impl<T: Wire> Wire for Option<T> {
    type Message = Option<T::Message>;

    fn from_message(message: Self::Message) -> Result<Self, Malformed> {
        message.map(T::from_message).transpose()
    }

    fn to_message(&self) -> Self::Message {
        self.as_ref().map(T::to_message)
    }
}

impl<T: Wire> Wire for Vec<T> {
    type Message = Vec<T::Message>;

    fn from_message(messages: Self::Message) -> Result<Self, Malformed> {
        // Collecting results would lose the length, and grow the vector step by step.
        let mut values = Self::with_capacity(messages.len());
        for message in messages {
            values.push(T::from_message(message)?);
        }
        Ok(values)
    }

    fn to_message(&self) -> Self::Message {
        self.iter().map(T::to_message).collect()
    }
}

impl<T: Wire> Wire for Box<T> {
    type Message = Box<T::Message>;

    fn from_message(message: Self::Message) -> Result<Self, Malformed> {
        T::from_message(*message).map(Self::new)
    }

    fn to_message(&self) -> Self::Message {
        Box::new(T::to_message(self))
    }
}
