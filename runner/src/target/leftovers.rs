//! Finds what a case left on a shared server, by comparing the server with how it was.

use super::roles::{ORDINARY, SUPERUSER};
use crate::session::{Rows, Session};
use anyhow::Result;

/// Rows of a description and a value that changes with the thing.
pub struct Baseline {
    glance: Rows,
    /// Of what an ordinary role can change.
    ordinary: Rows,
    /// Of that and what a superuser can, taken before the first case that needs it.
    superuser: Option<Rows>,
}

/// Changes whenever `ordinary` does. Dropping a schema makes the server plan every statement again, so what runs
/// after each case is kept to three plain scans.
const GLANCE: &str = "SELECT xmin FROM pg_shdepend UNION ALL SELECT xmin FROM pg_authid WHERE rolcanlogin \
                      UNION ALL SELECT xmin FROM pg_db_role_setting";

fn ordinary() -> String {
    format!(
        "SELECT pg_describe_object(classid, objid, objsubid), deptype::text FROM pg_shdepend \
          WHERE refclassid = 'pg_authid'::regclass AND refobjid IN ('{ORDINARY}'::regrole, '{SUPERUSER}'::regrole) \
            AND dbid IN (0, (SELECT oid FROM pg_database WHERE datname = 'postgres')) \
         UNION ALL SELECT 'role ' || rolname, xmin::text FROM pg_authid WHERE rolname NOT LIKE 'pg\\_%' \
         UNION ALL SELECT 'the setting ' || split_part(setconfig[1], '=', 1) || ' of a role or database', '' FROM pg_db_role_setting"
    )
}

fn superuser() -> String {
    let catalogs = [
        "pg_class",
        "pg_proc",
        "pg_type",
        "pg_cast",
        "pg_operator",
        "pg_rewrite",
        "pg_language",
        "pg_am",
        "pg_auth_members",
    ];
    let changed =
        |name| format!(" UNION ALL SELECT 'a row of {name}', (count(*), sum(hashtext(xmin::text)))::text FROM {name}");
    format!(
        "{} UNION ALL SELECT 'database ' || datname, xmin::text FROM pg_database \
         UNION ALL SELECT 'schema ' || nspname, xmin::text FROM pg_namespace WHERE nspname !~ '^pg_(toast_)?temp_' \
         UNION ALL SELECT 'replication slot ' || slot_name, '' FROM pg_replication_slots \
         UNION ALL SELECT 'replication origin ' || roname, '' FROM pg_replication_origin \
         UNION ALL SELECT 'the setting ' || name || ' of ALTER SYSTEM', '' FROM pg_file_settings WHERE sourcefile LIKE '%.auto.conf' \
         UNION ALL SELECT 'a reload of the configuration', pg_conf_load_time()::text{}",
        ordinary(),
        catalogs.map(changed).concat()
    )
}

impl Baseline {
    pub async fn take(owner: &mut Session) -> Result<Self> {
        Ok(Self { glance: owner.query(GLANCE).await?, ordinary: owner.query(ordinary()).await?, superuser: None })
    }

    pub async fn extend_to_superuser(&mut self, owner: &mut Session) -> Result<()> {
        if self.superuser.is_none() {
            self.superuser = Some(owner.query(superuser()).await?);
        }
        Ok(())
    }

    /// The query whose rows `compare` takes. It goes out with the DROP SCHEMA, to save a round trip.
    pub fn query(&self) -> &'static str {
        GLANCE
    }

    /// Names what is new, changed or gone.
    pub async fn compare(&mut self, owner: &mut Session, glance: Rows, by_superuser: bool) -> Result<Vec<String>> {
        let (before, sql) = match &self.superuser {
            Some(before) if by_superuser => (before, superuser()),
            _ if glance == self.glance => return Ok(Vec::new()),
            _ => (&self.ordinary, ordinary()),
        };
        self.glance = glance;
        let now = owner.query(sql).await?;
        let differing =
            now.iter().filter(|row| !before.contains(row)).chain(before.iter().filter(|row| !now.contains(row)));
        let mut names: Vec<String> = Vec::new();
        for name in differing.map(|row| row.first().cloned().flatten().unwrap_or_else(|| "an object".into())) {
            if !names.contains(&name) && names.len() < 5 {
                names.push(name);
            }
        }
        Ok(names)
    }
}
