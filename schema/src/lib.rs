//! The JSON Schemas of pgcase's two formats, as `pgcase schema` prints them.

/// Draft-07 schema of a manifest.
pub const MANIFEST: &str = include_str!("../manifest.schema.json");

/// Draft-07 schema of an evidence document.
pub const EVIDENCE: &str = include_str!("../evidence.schema.json");

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_manifest_schema_is_current() {
        let generated = format!("{:#}\n", case_dsl::schema::manifest());
        assert!(super::MANIFEST == generated, "run: cargo run -- schema > schema/manifest.schema.json");
    }

    #[test]
    fn the_committed_evidence_schema_is_current() {
        let generated = format!("{:#}\n", case_dsl::schema::evidence());
        assert!(super::EVIDENCE == generated, "run: cargo run -- schema --evidence > schema/evidence.schema.json");
    }
}
