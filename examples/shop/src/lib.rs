//! What a shop tells its customer when the database refuses an order.

/// The code that the shop's `reserve` function raises when too little is in stock.
pub const OUT_OF_STOCK: &str = "SH001";

/// The text for an error with this SQLSTATE and DETAIL.
pub fn apology(sqlstate: &str, detail: Option<&str>) -> String {
    match (sqlstate, detail) {
        (OUT_OF_STOCK, Some(detail)) => format!("Sorry, we cannot fill this order. {detail}"),
        _ => "Sorry, something went wrong.".into(),
    }
}
