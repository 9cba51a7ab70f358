//! A read-only connection to a trace.

use std::io::Write;

use anyhow::{Result, anyhow, ensure};
use hiprofiler_import::Trace;
use hiprofiler_text::for_terminal;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::vtab::read_only_module;
use rusqlite::{Batch, Connection, Error, ErrorCode, Statement};

use crate::output::{self, Format};
use crate::virtual_table::{VirtualTable, quoted};

/// The statements that create the views over the tables.
pub const VIEWS: &str = concat!(include_str!("views.sql"), include_str!("stacks.sql"));

const READ_ONLY: &str = "a trace is read-only: to add tables or views, work on `hiprofiler export --format sqlite`";

/// Why a sound query did not finish.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stopped {
    /// By the connection's progress handler.
    #[error("the query was interrupted")]
    Interrupted,
    /// For the sake of the disk's reserve.
    #[error(
        "the query was stopped before its temporary files filled the disk: narrow what it sorts or groups, check that \
         each join has a condition, or set TMPDIR to a larger disk"
    )]
    DiskFull,
}

/// A trace as a SQLite database. No statement can change it, or reach a file.
#[derive(Debug)]
pub struct Database {
    connection: Connection,
}

impl Database {
    /// Connects to the tables of a trace.
    pub fn new(trace: &Trace) -> Result<Self> {
        #[cfg(unix)]
        crate::keep_a_reserve();
        let connection = Connection::open_in_memory()?;
        connection.create_module("trace", read_only_module::<VirtualTable>(), Some(trace.store().clone()))?;
        for table in trace.store().tables() {
            connection.execute(&format!("CREATE VIRTUAL TABLE {} USING trace", quoted(table.name())), [])?;
        }
        crate::functions::add(&connection)?;
        connection.execute_batch(VIEWS)?;
        connection.pragma_update(None, "query_only", true)?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        connection.authorizer(Some(|context: AuthContext<'_>| match context.action {
            AuthAction::Pragma { pragma_name, .. } if is_listing(pragma_name) => Authorization::Allow,
            AuthAction::Pragma { .. } | AuthAction::Attach { .. } => Authorization::Deny,
            _ => Authorization::Allow,
        }));
        Ok(Self { connection })
    }

    /// For queries whose rows the caller reads itself.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Runs one statement, and writes its rows.
    pub fn query(&self, sql: &str, format: Format, out: &mut dyn Write) -> Result<()> {
        self.with_statement(sql, |statement| output::write(statement, format, out))
    }

    /// Checks that `sql` is one statement that only reads, and gives it to `read`. Errors get their remedies.
    pub fn with_statement<T>(&self, sql: &str, read: impl FnOnce(&mut Statement<'_>) -> Result<T>) -> Result<T> {
        let mut statements = Batch::new(&self.connection, sql.trim_start_matches('\u{feff}'));
        let statement = statements.next().map_err(|error| self.explain(error))?;
        let mut statement = statement.ok_or_else(|| anyhow!("the query is empty"))?;
        ensure!(statement.readonly(), READ_ONLY);
        ensure!(matches!(statements.next(), Ok(None)), "give one statement at a time; WITH can name its steps");
        read(&mut statement).map_err(|error| match error.downcast() {
            Ok(error) => self.explain(error),
            Err(other) => other,
        })
    }

    fn explain(&self, error: Error) -> anyhow::Error {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => return Stopped::DiskFull.into(),
            Some(ErrorCode::OperationInterrupted) => return Stopped::Interrupted.into(),
            _ => {}
        }
        let message = match error {
            Error::SqlInputError { msg, .. } | Error::SqliteFailure(_, Some(msg)) => msg,
            other => other.to_string(),
        };
        let hint = if let Some(name) = message.strip_prefix("no such table: ") {
            let listing = "SELECT name FROM sqlite_schema";
            format!("{}; `{listing}` lists this trace's", self.nearest(listing, name))
        } else if let Some(name) = message.strip_prefix("no such column: ") {
            let listing = "SELECT c.name FROM sqlite_schema t, pragma_table_info(t.name) c";
            format!("{}; `PRAGMA table_info(TABLE)` lists a table's", self.nearest(listing, name))
        } else if message == "not authorized" || message.ends_with("may not be modified") {
            return anyhow!(READ_ONLY);
        } else {
            String::new()
        };
        anyhow!("the query cannot be run: {}{hint}", for_terminal(&message))
    }

    fn nearest(&self, listing: &str, wanted: &str) -> String {
        let wanted = wanted.rsplit('.').next().unwrap_or(wanted);
        let names =
            self.connection.prepare(listing).and_then(|mut names| names.query([])?.map(|row| row.get(0)).collect());
        let names: Vec<String> = names.unwrap_or_default();
        let nearest = names.iter().map(|name| (strsim::damerau_levenshtein(name, wanted), name)).min();
        nearest
            .filter(|(distance, _)| (1..=2).contains(distance))
            .map_or(String::new(), |(_, name)| format!(" (try {name})"))
    }
}

fn is_listing(pragma: &str) -> bool {
    ["table_info", "table_xinfo", "table_list", "function_list"].iter().any(|name| name.eq_ignore_ascii_case(pragma))
}
