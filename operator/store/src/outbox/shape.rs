//! What the catalog says of an outbox table, and the statements that follow from it.

use sagamesh_crds::events::Columns;
use tokio_postgres::Client;

use super::Error;

const TABLE: &str = "SELECT c.oid, format('%I.%I', n.nspname, c.relname)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass($1)";
const COLUMN: &str = "SELECT format_type(atttypid, atttypmod), attnotnull, atthasdef, EXISTS (SELECT FROM pg_index
        WHERE indrelid = attrelid AND indisunique AND indisvalid
            AND indnkeyatts = 1 AND indkey[0] = attnum AND indpred IS NULL)
    FROM pg_attribute WHERE attrelid = $1 AND attname = $2 AND NOT attisdropped";

pub struct Shape {
    pub oid: u32,
    pub holds_json: bool,
    table: String,
    columns: Columns,
    id_type: String,
}

pub struct Statements<T> {
    pub unsent: T,
    pub mark_sent: T,
    pub backlog: T,
    pub clean: T,
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Shape {
    pub async fn read(client: &Client, name: &str, columns: &Columns) -> Result<Self, Error> {
        let path = Vec::from_iter(name.splitn(2, '.').map(quoted)).join(".");
        let found = client.query_opt(TABLE, &[&path]).await?.ok_or(Error::NoTable(path))?;
        let (oid, table): (u32, String) = (found.try_get(0)?, found.try_get(1)?);
        let (mut id_type, mut holds_json) = (String::new(), false);
        for (field, column) in columns.by_field() {
            let unfit =
                |what| Error::Column(format!("the column {} of {table} {what} (columns.{field})", quoted(column)));
            let row = client.query_opt(COLUMN, &[&oid, column]).await?.ok_or_else(|| unfit("does not exist"))?;
            let (kind, is_required, has_default, is_unique): (String, bool, bool, bool) =
                (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?, row.try_get(3)?);
            match field {
                "id" if !(is_unique && is_required) => {
                    return Err(unfit("must be a primary key, or unique and not null"));
                }
                "id" => id_type = kind,
                "data" if kind == "bytea" => return Err(unfit("must be json, jsonb or text")),
                "data" => holds_json = kind.starts_with("json"),
                // With a default, each row would be born as sent, and deleted unpublished.
                "sentAt" if !kind.starts_with("timestamp") || is_required || has_default => {
                    return Err(unfit("must be a timestamp that may be null, with no default"));
                }
                _ => {}
            }
        }
        Ok(Self { oid, holds_json, table, columns: columns.clone(), id_type })
    }

    pub fn statements(&self) -> Statements<String> {
        let Self { table, id_type, .. } = self;
        let [id, kind, key, data, order, sent_at] = self.columns.by_field().map(|(_, column)| quoted(column));
        Statements {
            // Without its table's name, the order would be that of the selected text of the same name.
            unsent: format!(
                "SELECT left({id}::text, $4), left(coalesce({kind}::text, ''), $4), nullif(left({key}::text, $4), ''),
                    left({data}::text, $4)
                FROM {table} AS outbox WHERE {sent_at} IS NULL
                    AND left(coalesce({key}::text, ''), $4) <> ALL ($1) AND left({id}::text, $4) <> ALL ($2)
                ORDER BY outbox.{order} LIMIT $3"
            ),
            mark_sent: format!("UPDATE {table} SET {sent_at} = now() WHERE {id} = ANY ($1::text[]::{id_type}[])"),
            backlog: format!("SELECT count(*) FROM {table} WHERE {sent_at} IS NULL"),
            clean: format!(
                "DELETE FROM {table} WHERE {sent_at} IS NOT NULL AND {id} = ANY (ARRAY(SELECT {id} FROM {table}
                    WHERE {sent_at} < now() - make_interval(secs => $1) LIMIT $2 FOR UPDATE SKIP LOCKED))"
            ),
        }
    }
}
