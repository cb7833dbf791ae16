//! The manifests that `-f` names.

use std::{
    collections::HashMap,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use sagamesh_crds::{
    manifest::{self, Content, Resource},
    saga::Plan,
};
use sagamesh_store::RunName;

const MAX_FILE: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    /// Each as `file:line: message`.
    #[error("the manifests are not valid:\n{}", .0.join("\n"))]
    Invalid(Vec<String>),
    #[error("{0}")]
    Saga(String),
}

#[derive(PartialEq)]
pub struct Files(Vec<(PathBuf, Vec<u8>)>);

impl Files {
    /// Of a directory, its `.yaml`, `.yml` and `.json` files. `-` is standard input.
    pub fn read(paths: &[PathBuf]) -> Result<Self, Error> {
        let mut files = Vec::new();
        for path in paths {
            for file in expand(path).map_err(|error| Error::Unreadable(path.clone(), error))? {
                let content = read(&file).map_err(|error| Error::Unreadable(file.clone(), error))?;
                if !files.iter().any(|(known, _)| *known == file) {
                    files.push((file, content));
                }
            }
        }
        Ok(Self(files))
    }

    pub fn resources(&self) -> Result<Vec<Resource>, Error> {
        let (mut resources, mut problems, mut seen) = (Vec::new(), Vec::new(), HashMap::new());
        for (path, content) in &self.0 {
            let at = |line| format!("{}:{line}", path.display());
            match manifest::read(content) {
                Err(found) => {
                    problems.extend(found.iter().map(|problem| format!("{}: {}", at(problem.line), problem.message)))
                }
                Ok(found) => {
                    for resource in found {
                        let name = format!("{} {}/{}", resource.content.kind(), resource.namespace, resource.name);
                        if let Some(first) = seen.insert(name.clone(), at(resource.line)) {
                            problems.push(format!(
                                "{}: {name} is also defined at {first}; remove or rename one",
                                at(resource.line)
                            ));
                        }
                        resources.push(resource);
                    }
                }
            }
        }
        if problems.is_empty() { Ok(resources) } else { Err(Error::Invalid(problems)) }
    }
}

/// The one Saga that is meant, with a name for its runs that lacks only their ids.
pub fn find_saga(
    resources: &[Resource],
    namespace: Option<&str>,
    name: Option<&str>,
) -> Result<(RunName, Arc<Plan>), Error> {
    let sagas = resources
        .iter()
        .filter_map(|resource| if let Content::Saga(plan) = &resource.content { Some((resource, plan)) } else { None });
    let is_meant = |resource: &Resource| {
        namespace.is_none_or(|own| own == resource.namespace) && name.is_none_or(|own| own == resource.name)
    };
    if let [(found, plan)] = Vec::from_iter(sagas.clone().filter(|(resource, _)| is_meant(resource)))[..] {
        return Ok((
            RunName { namespace: found.namespace.clone(), saga: found.name.clone(), name: String::new() },
            plan.clone(),
        ));
    }
    Err(Error::Saga(
        match Vec::from_iter(sagas.map(|(resource, _)| format!("{} (-n {})", resource.name, resource.namespace)))
            .join(", ")
        {
            none if none.is_empty() => "there is no Saga in these files".into(),
            all => format!("name one of the Sagas in these files: {all}"),
        },
    ))
}

fn expand(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let is_manifest = |file: &PathBuf| {
        let is_hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        file.is_file()
            && !is_hidden
            && file.extension().is_some_and(|extension| ["yaml", "yml", "json"].iter().any(|known| extension == *known))
    };
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(is_manifest);
    files.sort();
    if files.is_empty() { Err(io::Error::other("it has no .yaml, .yml or .json file")) } else { Ok(files) }
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(fs::File::open(path)?) };
    let mut content = Vec::new();
    if source.take(MAX_FILE + 1).read_to_end(&mut content)? as u64 > MAX_FILE {
        return Err(io::Error::other("it is over the limit of 16 MiB"));
    }
    Ok(content)
}
