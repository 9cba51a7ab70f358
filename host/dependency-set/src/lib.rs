//! Holds the features of shared dependencies still while the first crates are written.
