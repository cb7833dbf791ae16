//! How far each reader of a topic has come.

use crate::{Result, Store, database::params, worker::Lane};

impl Store {
    pub async fn cursor(&self, reader: String) -> Result<Option<String>> {
        let sql = "SELECT place FROM cursors WHERE reader = $1";
        self.reader.run(async move |database| database.first(sql, params![&reader]).await).await
    }

    /// `revision` is that of the pauses when the reader began. Does nothing if the store has gone back since: it
    /// has lost some of what was read, and the cursor must stay before that.
    pub async fn set_cursor(&self, reader: String, offset: String, revision: i64) -> Result<()> {
        let sql = "INSERT INTO cursors SELECT $1, $2 WHERE NOT EXISTS
                   (SELECT 1 FROM pauses WHERE revision > $3 AND cause = 'went-back')
                   ON CONFLICT (reader) DO UPDATE SET place = excluded.place";
        self.writer
            .run_with(Lane::Name(reader.clone()), async move |database| {
                database.send(sql, params![&reader, &offset, revision])
            })
            .await
    }
}
