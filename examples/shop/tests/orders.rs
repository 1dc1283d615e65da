//! A generated test for each case in `cases/`, and a hand-written one that builds on a case.

use cSH001_out_of_stock::last_item_sold_twice::{self as sold_twice, Session, Step};
use pgcase_runner::case_dsl::{evidence::Status, field::Field};

case_macros::cases!("cases");

#[test]
fn the_second_customer_gets_an_apology() {
    assert_eq!(sold_twice::SQLSTATE.as_str(), shop::OUT_OF_STOCK);
    for outcome in sold_twice::run().unwrap() {
        assert_eq!(outcome.result.status, Status::Passed, "{:?}", outcome.result.reason);
        let refused = &outcome.result.observed.steps[Step::Refused.index()];
        assert_eq!(refused.session.as_deref(), Some(Session::Second.name()));

        let error = &refused.answer.errors[0].fields;
        let apology = shop::apology(&error[&Field::Sqlstate], error.get(&Field::MessageDetail).map(String::as_str));
        assert_eq!(apology, "Sorry, we cannot fill this order. No lamp is left.");
    }
}
