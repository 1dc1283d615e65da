//! One test for each case of the catalogue.

case_macros::cases!(".");
