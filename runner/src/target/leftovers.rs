//! Finds what a case left on a shared server, by comparing the server with how it was.

use crate::session::{Request, Rows, Session};
use anyhow::Result;

pub struct Baseline {
    /// The rows of [`GLANCE`].
    glance: Rows,
    /// The rows of [`superuser`], taken before the first case that needs it.
    superuser: Option<Rows>,
}

/// All that an ordinary role can change: what roles own or are granted, their settings, and the roles. Dropping a schema
/// makes the server plan every statement again, and COPY needs no plan.
const GLANCE: &str = "COPY pg_shdepend (objid, classid, objsubid, refobjid, deptype) TO STDOUT; \
     COPY pg_db_role_setting (setconfig, setdatabase, setrole) TO STDOUT; \
     COPY pg_authid (rolname, rolpassword, rolvaliduntil, rolconnlimit, rolsuper, rolinherit, rolcreaterole, \
                     rolcreatedb, rolcanlogin, rolreplication, rolbypassrls) TO STDOUT";

/// What a superuser can change besides: rows of a description and a value that changes with the thing.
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
        "SELECT 'database ' || datname, xmin::text FROM pg_database \
         UNION ALL SELECT 'schema ' || nspname, xmin::text FROM pg_namespace WHERE nspname !~ '^pg_(toast_)?temp_' \
         UNION ALL SELECT 'replication slot ' || slot_name, '' FROM pg_replication_slots \
         UNION ALL SELECT 'replication origin ' || roname, '' FROM pg_replication_origin \
         UNION ALL SELECT 'the setting ' || name || ' of ALTER SYSTEM', '' FROM pg_file_settings WHERE sourcefile LIKE '%.auto.conf' \
         UNION ALL SELECT 'a reload of the configuration', pg_conf_load_time()::text{}",
        catalogs.map(changed).concat()
    )
}

/// The first value of each row that only one of the two has.
fn differing<'a>(before: &'a Rows, now: &'a Rows) -> Vec<&'a str> {
    if before == now {
        return Vec::new();
    }
    let only = |these: &'a Rows, those: &'a Rows| these.iter().filter(|row| !those.contains(row));
    only(now, before).chain(only(before, now)).map(|row| row.first().and_then(Option::as_deref).unwrap_or("")).collect()
}

/// What a row of [`GLANCE`] stands for. Its length tells which catalog it is from.
async fn describe(owner: &mut Session, line: &str) -> Result<String> {
    Ok(match line.split('\t').collect::<Vec<_>>()[..] {
        [object, class, _, _, _] => {
            let (object, class): (u32, u32) = (object.parse()?, class.parse()?);
            let sql = format!(
                "SELECT pg_describe_object(classid, objid, objsubid) FROM pg_shdepend WHERE objid = {object} \
                 AND classid = {class} AND dbid IN (0, (SELECT oid FROM pg_database WHERE datname = 'postgres'))"
            );
            owner.value(sql).await?.unwrap_or_else(|| "an object or a grant".into())
        }
        [settings, _, _] => {
            let name = settings.trim_start_matches(['{', '"']).split('=').next().unwrap_or_default();
            format!("the setting {name} of a role or database")
        }
        [role, ..] => format!("role {role}"),
        [] => unreachable!("a split has at least one part"),
    })
}

impl Baseline {
    /// The request whose rows `compare` takes. SQL that gives no rows may go with it, to save round trips.
    pub fn glance_between(before: &str, after: &str) -> Request {
        Request::simple(format!("{before}; {GLANCE}; {after}")).with_all_rows()
    }

    pub async fn take(owner: &mut Session) -> Result<Self> {
        Ok(Self { glance: owner.run(Self::glance_between("", "")).await?, superuser: None })
    }

    pub async fn extend_to_superuser(&mut self, owner: &mut Session) -> Result<()> {
        if self.superuser.is_none() {
            self.superuser = Some(owner.query(superuser()).await?);
        }
        Ok(())
    }

    /// Names the first few things that are new, changed or gone.
    pub async fn compare(&self, owner: &mut Session, glance: &Rows, by_superuser: bool) -> Result<Vec<String>> {
        const FEW: usize = 5;
        let mut names = Vec::new();
        for line in differing(&self.glance, glance).into_iter().take(2 * FEW) {
            names.push(describe(owner, line).await?);
        }
        if let Some(before) = self.superuser.as_ref().filter(|_| by_superuser) {
            names.extend(differing(before, &owner.query(superuser()).await?).into_iter().map(String::from));
        }
        let mut seen = std::collections::HashSet::new();
        Ok(names.into_iter().filter(|name| seen.insert(name.clone())).take(FEW).collect())
    }
}
