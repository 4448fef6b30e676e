//! Joins a job, and puts a rank's parts together.

use std::{fs, path::PathBuf, sync::Arc};

use rankwise_core::{
    Communicator, Error, MAX_RANKS, Rank, Result,
    plan::{Chooser, Tuning},
    runtime::{Driver, Runtime, Welcome},
    types::Members,
};

use super::Builder;
use crate::{
    bootstrap::{Admissions, Joined, Placement},
    channel::Locality,
    forwarding::{self, protocol::Invitation},
    progress::{NetDriver, NetEngine, Recorder},
    recording::{self, Owner, RecordingDriver},
};

impl Builder {
    /// Joins the job, and returns once all its ranks have, or once its members have admitted this newcomer.
    ///
    /// On Linux it fails in a child of a rank that would join as that rank only because it has
    /// inherited its variables.
    pub fn init(mut self) -> Result<Communicator> {
        let (rank, size) = self.joining.place()?;
        if self.limits.timeout.is_zero() {
            return Err(Error::invalid("RANKWISE_TIMEOUT must be more than zero"));
        }
        self.preferences.tuning = self.tuning.take().transpose()?;
        // A rank's helper may be a world of one.
        if let Some(simulator) = self.simulator.filter(|it| size != 1 || it.size == 1) {
            return self.join_simulator(simulator, rank, size);
        }
        let flight_dir = self.make_flight_dir()?;
        let listener = self.open_listener(rank, size)?;
        let tuning = self.preferences.tuning.as_deref().map_or(Tuning::NO_DIGEST, Tuning::digest);
        let locality = listener.as_ref().map(|listener| listener.locality).unwrap_or_default();
        let locality = Locality { tuning, has_ucx: self.load_ucx(rank, size)?, ..locality };
        let Joined { rendezvous, job_info, placement } =
            self.joining.join(rank, size, locality, self.limits.timeout)?;
        let (job, localities) = job_info.as_ref().map_or_else(Default::default, |job_info| {
            let job = u64::from_le_bytes(std::array::from_fn(|at| job_info.nonce[at]));
            (job, job_info.localities.clone())
        });
        let (rank, members) = match &placement {
            Some(Placement { rank, members, .. }) => {
                (*rank, Members::all(MAX_RANKS).select(members.clone()))
            }
            None => {
                Tuning::check_agreement(&Vec::from_iter(
                    localities.iter().map(|peer| peer.tuning),
                ))?;
                (rank, Members::all(size))
            }
        };
        let survey = self.survey(rank, &members, &localities)?;
        let site = survey.site.clone();
        let welcome = placement.map(|Placement { group, .. }| {
            // If that fails, the launcher ends this process once all others have.
            self.admission_file.iter().for_each(|path| _ = fs::write(path, ""));
            Welcome { rank, group, members: members.clone(), site: site.clone() }
        });

        let mut runtime = match &welcome {
            Some(welcome) => Runtime::of_newcomer(welcome, self.limits),
            None => Runtime::new(rank, size, self.limits, site.clone()),
        };
        runtime.is_remote = !self.transport.shares_memory();
        let place = self.joining.admissions_place("grow");
        let admissions = Admissions::new(rendezvous, place, job_info.as_ref(), survey.uses_ucx);
        let (channels, bell) =
            self.open_channels(rank, job_info, listener, &survey, &mut runtime)?;
        let recorder = flight_dir.map(|folder| Recorder { folder, job, rank, failed: Vec::new() });
        let engine = NetEngine::new(runtime, channels, self.limits.timeout, recorder);
        let mut driver = NetDriver::new(rank, engine, bell, admissions, self.interruption)?;
        (driver.transport, driver.is_single_threaded) = (survey.name(), self.is_single_threaded);
        // No replay covers a job that has grown.
        if let Some(welcome) = welcome {
            return Ok(Communicator::of_newcomer(welcome, self.preferences, Arc::new(driver)));
        }
        let driver: Arc<dyn Driver> = match &self.record_dir {
            None => Arc::new(driver),
            Some(folder) => {
                let owner = Owner { job, rank, size, tagged_credit: self.limits.tagged_credit };
                let bytes = self.record_bytes.unwrap_or(recording::USUAL_BYTES);
                RecordingDriver::new(driver, folder, bytes, owner)?
            }
        };
        Ok(Communicator::new(rank, Arc::new(Chooser::at(site, &members, self.preferences)), driver))
    }

    fn make_flight_dir(&self) -> Result<Option<PathBuf>> {
        let make = |folder: &PathBuf| {
            let problem = |error| format!("RANKWISE_FLIGHT_DIR: cannot make {folder:?}: {error}");
            let made = fs::create_dir_all(folder).and_then(|()| fs::canonicalize(folder));
            made.map_err(|error| Error::invalid(problem(error)))
        };
        self.flight_dir.as_ref().map(make).transpose()
    }

    fn join_simulator(
        self,
        simulator: &Invitation,
        rank: Rank,
        size: usize,
    ) -> Result<Communicator> {
        if (rank, size) != (simulator.rank, simulator.size) {
            return Err(Error::invalid(format!(
                "this process is rank {} of {} in a simulation, and cannot also be rank {rank} of {size}",
                simulator.rank, simulator.size
            )));
        }
        let Self { limits, preferences, is_single_threaded, has_foreign_callers, .. } = self;
        let settings =
            forwarding::Settings { limits, preferences, is_single_threaded, has_foreign_callers };
        let world = forwarding::join(simulator, settings)?;
        // Only Python's workers look for the mark.
        self.joining.rank_id.filter(|_| !has_foreign_callers).inspect(|id| id.mark());
        Ok(world)
    }
}
