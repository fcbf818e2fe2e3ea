//! The macro that turns the list of operations into the enums `Op`, `ReadOp` and `WriteOp`.

macro_rules! operations {
    (ReadOp { $($reads:tt)* } WriteOp { $($writes:tt)* }) => {
        operations!(@all Read ReadOp { $($reads)* } Write WriteOp { $($writes)* });
    };
    (@all $($group:ident $enum:ident {
        $($name:ident($type:ty) = $message:ident $(if $recognise:path)?,)*
    })*) => {
        /// Any operation. A `match` on [`ReadOp`] or [`WriteOp`] should have no wildcard, so that the compiler points
        /// out every place that a new operation needs.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Op {
            $($group($enum),)*
            /// Occurs only in log entries. A leader of the first release logs a command that it does not understand,
            /// and every replica answers it with a fault and goes on. Later releases must do the same with those
            /// entries, but never log such a command themselves.
            Unreadable(Malformed),
        }

        $(
            #[derive(Clone, Debug, PartialEq)]
            pub enum $enum {
                $($name($type),)*
            }

            $(
                impl From<$name> for Op {
                    #[inline]
                    fn from(op: $name) -> Self {
                        Self::$group($enum::$name(op.into()))
                    }
                }

                const _: () = assert!(
                    matches!($name::SPEC.access, Access::Read) == matches!(Access::$group, Access::Read),
                    concat!(stringify!($name), " is in the wrong list for its access"),
                );
            )*
        )*

        /// Numbers the operations.
        enum Index {
            $($($name,)*)*
            Unreadable,
        }

        impl Op {
            /// Every operation's spec, in the order of [`Self::index`].
            pub const SPECS: &[Spec] = &[$($($name::SPEC,)*)* Unreadable::SPEC];

            #[inline]
            pub fn index(&self) -> usize {
                match self {
                    $($(Self::$group($enum::$name(_)) => Index::$name as usize,)*)*
                    Self::Unreadable(_) => Index::Unreadable as usize,
                }
            }

            #[inline]
            pub fn spec(&self) -> &'static Spec {
                &Self::SPECS[self.index()]
            }

            #[inline]
            pub fn effects(&self) -> Effects<'_> {
                match self {
                    $($(Self::$group($enum::$name(op)) => op.effects(),)*)*
                    Self::Unreadable(_) => Unreadable.effects(),
                }
            }

            #[inline]
            pub fn sources(&self) -> impl Iterator<Item = &Source> {
                let sources = match self {
                    $($(Self::$group($enum::$name(op)) => op.sources(),)*)*
                    Self::Unreadable(_) => [None, None],
                };
                sources.into_iter().flatten()
            }

            pub fn sources_mut(&mut self) -> impl Iterator<Item = &mut Source> {
                let sources = match self {
                    $($(Self::$group($enum::$name(op)) => op.sources_mut(),)*)*
                    Self::Unreadable(_) => [None, None],
                };
                sources.into_iter().flatten()
            }

            #[inline]
            fn level(&self) -> FeatureLevel {
                match self {
                    $($(Self::$group($enum::$name(op)) => op.level(),)*)*
                    Self::Unreadable(_) => Unreadable.level(),
                }
            }

            #[inline]
            fn check_limits(&self) -> Result<(), Error> {
                match self {
                    $($(Self::$group($enum::$name(op)) => op.check_limits(),)*)*
                    Self::Unreadable(_) => Ok(()),
                }
            }

            #[inline]
            fn from_message(message: pb::command::Op) -> Result<Self, Malformed> {
                Ok(match message {
                    $($(pb::command::Op::$message(message) $(if $recognise(&message))? => {
                        Self::$group($enum::$name(Wire::from_message(message)?))
                    })*)*
                })
            }

            #[inline]
            fn to_message(&self) -> Option<pb::command::Op> {
                match self {
                    $($(Self::$group($enum::$name(op)) => Some(pb::command::Op::$message(op.to_message())),)*)*
                    Self::Unreadable(_) => None,
                }
            }
        }
    };
}
pub(super) use operations;
