//! What the catalog says of an outbox table, and the statements that follow from it.

use sagamesh_crds::events::Columns;
use tokio_postgres::{Client, types::Type};

use super::Error;
use crate::tenant::{quoted, quoted_table};

const TABLE: &str = "SELECT c.oid, format('%I.%I', n.nspname, c.relname)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass($1)";
/// A partitioned table's unique indexes must hold the columns that it is partitioned by.
const COLUMN: &str = "SELECT attnum, format_type(atttypid, atttypmod), typcategory = 'N', attnotnull, atthasdef,
        EXISTS (SELECT FROM pg_index JOIN pg_class c ON c.oid = indrelid WHERE indrelid = attrelid AND indisunique
            AND indisvalid AND indpred IS NULL AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
            AND (indnkeyatts = 1 OR relkind = 'p')),
        EXISTS (SELECT FROM pg_depend JOIN pg_sequence ON seqrelid = objid WHERE classid = 'pg_class'::regclass
            AND refobjid = attrelid AND refobjsubid = attnum AND seqcache > 1)
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = $1 AND attname = $2 AND NOT attisdropped";

pub struct Shape {
    pub oid: u32,
    pub table: String,
    pub holds_json: bool,
    pub unsent: String,
    pub mark_sent: String,
    pub mark_unsent: String,
    /// The backlog, whether rows could be hidden, and whether each of `indexes` is there.
    pub survey: String,
    pub clean: String,
    pub indexes: [String; 2],
}

struct Column {
    /// Quoted.
    name: String,
    number: i16,
    kind: String,
    is_number: bool,
    is_required: bool,
    has_default: bool,
    is_unique: bool,
    /// Its sequence hands each session a range of its own.
    is_cached: bool,
}

impl Column {
    async fn find(client: &Client, table: u32, name: &str) -> Result<Option<Self>, tokio_postgres::Error> {
        let Some(row) = client.query_typed_opt(COLUMN, &[(&table, Type::OID), (&name, Type::TEXT)]).await? else {
            return Ok(None);
        };
        Ok(Some(Self {
            name: quoted(name),
            number: row.try_get(0)?,
            kind: row.try_get(1)?,
            is_number: row.try_get(2)?,
            is_required: row.try_get(3)?,
            has_default: row.try_get(4)?,
            is_unique: row.try_get(5)?,
            is_cached: row.try_get(6)?,
        }))
    }

    fn unfit_for(&self, field: &str) -> Option<&'static str> {
        Some(match field {
            "id" if !(self.is_unique && self.is_required) => "must be a primary key, or unique and not null",
            "data" if self.kind == "bytea" => "must be json, jsonb or text",
            // A time is that of a transaction's start, or of some client's clock, and two rows can share one.
            "order" if !self.is_number => "must be a number from a sequence; no time or id keeps a key's order",
            "order" if self.is_cached => "must have a sequence with CACHE 1, or it does not rise with each row",
            // With a default, each row would be born as sent, and deleted unpublished.
            "sentAt" if !self.kind.starts_with("timestamp") || self.is_required || self.has_default => {
                "must be a timestamp that may be null, with no default"
            }
            _ => return None,
        })
    }
}

impl Shape {
    pub async fn read(client: &Client, name: &str, columns: &Columns) -> Result<Self, Error> {
        let path = quoted_table(name);
        let found = client.query_typed_opt(TABLE, &[(&path, Type::TEXT)]).await?.ok_or(Error::NoTable(path))?;
        let (oid, table): (u32, String) = (found.try_get(0)?, found.try_get(1)?);
        let required = async |(field, name): (&str, &String)| {
            let unfit =
                |what| Error::Column(format!("the column {} of {table} {what} (columns.{field})", quoted(name)));
            let column = Column::find(client, oid, name).await?.ok_or_else(|| unfit("does not exist"))?;
            column.unfit_for(field).map_or(Ok(column), |what| Err(unfit(what)))
        };
        let [id, kind, key, data, order, sent_at] = columns.by_field();
        let (id, kind, key, data) =
            (required(id).await?, required(kind).await?, required(key).await?, required(data).await?);
        let (order, sent_at) = (required(order).await?, required(sent_at).await?);
        let traceparent = match &columns.traceparent {
            Some(name) => Some(required(("traceparent", name)).await?),
            None => Column::find(client, oid, "traceparent").await?,
        };

        let (holds_json, id_type, survey) =
            (data.kind.starts_with("json"), id.kind, survey(oid, &table, &order, &sent_at));
        let traceparent = traceparent.map_or("NULL".into(), |column| column.name);
        let [id, kind, key, data, order, sent_at] = [id.name, kind.name, key.name, data.name, order.name, sent_at.name];
        let (order_text, is_old) =
            (format!("coalesce({order}::text, '')"), format!("{sent_at} < now() - make_interval(secs => $1)"));
        Ok(Self {
            // Without its table's name, the order would be that of the selected text of the same name.
            unsent: format!(
                "SELECT left({id}::text, $4), {order_text}, left(coalesce({kind}::text, ''), $4),
                    nullif(left({key}::text, $4), ''), left({data}::text, $4), left({traceparent}::text, 512)
                FROM {table} AS outbox WHERE {sent_at} IS NULL
                    AND left(coalesce({key}::text, ''), $4) <> ALL ($1) AND left({id}::text, $4) <> ALL ($2)
                ORDER BY outbox.{order} LIMIT $3"
            ),
            mark_sent: format!(
                "UPDATE {table} SET {sent_at} = now() WHERE {id} = ANY ($1::{id_type}[])
                    AND ({id}::text, {order_text}) IN (SELECT * FROM unnest($1, $2))"
            ),
            mark_unsent: format!(
                "UPDATE {table} SET {sent_at} = NULL WHERE {sent_at} IS NOT NULL
                    AND {id} = ANY (ARRAY(SELECT {id} FROM {table} WHERE {sent_at} IS NOT NULL LIMIT 10000))"
            ),
            clean: format!(
                "DELETE FROM {table} WHERE {is_old}
                    AND {id} = ANY (ARRAY(SELECT {id} FROM {table} WHERE {is_old} LIMIT $2 FOR UPDATE SKIP LOCKED))"
            ),
            indexes: [
                format!("CREATE INDEX ON {table} ({order}) WHERE {sent_at} IS NULL"),
                format!("CREATE INDEX ON {table} ({sent_at}) WHERE {sent_at} IS NOT NULL"),
            ],
            oid,
            table,
            holds_json,
            survey,
        })
    }
}

/// Nothing tells which rows a policy hides, so only one that plainly shows them all, to reads and updates, will do.
fn survey(oid: u32, table: &str, order: &Column, sent_at: &Column) -> String {
    let policies = format!(
        "SELECT FROM pg_policy WHERE polrelid = {oid} AND polcmd::text IN ('*', command)
            AND EXISTS (SELECT FROM unnest(polroles) role WHERE CASE WHEN role = 0 THEN true ELSE pg_has_role(role, 'USAGE') END)"
    );
    let (shows_all, predicate) =
        ("pg_get_expr(polqual, polrelid) = 'true'", "coalesce(pg_get_expr(indpred, indrelid), '')");
    let indexes = format!("SELECT FROM pg_index WHERE indrelid = {oid} AND indisvalid");
    let (order, sent, sent_at) = (order.number, sent_at.number, &sent_at.name);
    format!(
        "SELECT (SELECT count(*) FROM {table} WHERE {sent_at} IS NULL),
            row_security_active({oid}::oid) AND EXISTS (SELECT FROM unnest(ARRAY['r', 'w']) command
                WHERE NOT EXISTS ({policies} AND polpermissive AND {shows_all})
                OR EXISTS ({policies} AND NOT polpermissive AND NOT {shows_all})),
            EXISTS ({indexes} AND (indkey[0] IN ({order}, {sent}) AND {predicate} LIKE '% IS NULL)'
                OR indkey[0] = {sent} AND indpred IS NULL)),
            EXISTS ({indexes} AND indkey[0] = {sent} AND (indpred IS NULL OR {predicate} LIKE '% IS NOT NULL)'))"
    )
}
