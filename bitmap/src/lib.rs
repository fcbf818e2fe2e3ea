//! Compressed bitmaps with Redis's semantics, and an evaluator for expressions over them.
