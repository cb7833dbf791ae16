//! How far each reader of a topic has come.

use crate::{Result, Store, database::params};

impl Store {
    pub async fn cursor(&self, reader: String) -> Result<Option<String>> {
        let sql = "SELECT place FROM cursors WHERE reader = $1";
        self.reader.alone(async move |database| database.first(sql, params![&reader]).await).await
    }

    pub async fn set_cursor(&self, reader: String, offset: String) -> Result<()> {
        let sql = "INSERT INTO cursors VALUES ($1, $2) ON CONFLICT (reader) DO UPDATE SET place = excluded.place";
        self.writer.alone(async move |database| database.execute(sql, params![&reader, &offset]).await.map(drop)).await
    }
}
