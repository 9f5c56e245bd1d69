//! A server in a container of an image.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use formats::{pattern, tell};
use runs::{ImageUsed, redact};

use super::leftovers;
use crate::interrupt;
use crate::server::container_meter::ContainerMeter;
use crate::server::docker::{self, Container, Overrides, docker};
use crate::server::http::Http;
use crate::server::instance::Instance;
use crate::server::process::{Process, free_port, show_last_lines};
use crate::server::ready::Starting;
use crate::server::{DidNotStart, Launch, LiveServer, Meter};
use crate::spec::{Image, PORT_PLACEHOLDER, ServerSettings};

/// Each question to Docker starts a process, so a container that is starting is asked after no more often than this.
const POLL_PERIOD: Duration = Duration::from_secs(1);

/// One container has no late workers, but may compile kernels for its first requests.
const SETTLE_TIME: Duration = Duration::from_secs(1);

/// An image that is at hand.
#[derive(Clone)]
pub struct Pulled {
    /// Every start is of this id, even if the tag moves meanwhile.
    id: String,
    used: ImageUsed,
    /// Its variables, each as `NAME=VALUE`.
    variables: Vec<String>,
}

struct Running {
    container: Container,
    last_polled: Instant,
    log: Vec<u8>,
    /// Whether its processes can be read in this machine's `/proc`.
    is_local: bool,
}

/// Pulls the image `name`, unless Docker has it.
pub fn pull(name: &str) -> Result<Pulled> {
    // A daemon that cannot be reached is no fault of one version.
    docker(&["version"])?;
    if docker::inspect("image", name).is_err() {
        tell!("Pulling {name}");
        let mut pull = Process::shell(&shlex::try_join(["docker", "pull", "--", name])?, None)?;
        if !pull.wait()?.success() {
            pull.show_last_lines();
            bail!(DidNotStart(format!("the image {name} could not be pulled; see the message above")));
        }
    }
    let inspected = docker::inspect("image", name)?;
    let id = inspected["Id"].as_str().context("Docker gave the image no id")?;
    // An image that was never in a registry has only its id.
    let of_registry = inspected["RepoDigests"][0].as_str().and_then(|digest| digest.split_once('@'));
    let digest = of_registry.map_or(id, |(_, digest)| digest);
    let variables = serde_json::from_value(inspected["Config"]["Env"].clone()).unwrap_or_default();
    Ok(Pulled { id: id.into(), variables, used: ImageUsed { name: name.into(), digest: digest.into() } })
}

/// Starts a container as the user wrote it, or else with a changed `launch`.
pub fn start(
    image: &Image,
    pulled: &Pulled,
    launch: Option<&Launch>,
    settings: &ServerSettings,
) -> Result<LiveServer> {
    leftovers::check_none()?;
    let origin = launch.and_then(|launch| launch.origin.as_ref());
    let mut overrides =
        launch.zip(origin).map_or_else(Overrides::default, |(launch, origin)| launch.overrides(origin));
    for (name, value) in &settings.default_variables {
        let start = format!("{name}=");
        let is_given = pulled.variables.iter().any(|own| own.starts_with(&start))
            || image.docker_args.contains(name)
            || launch.is_some_and(|launch| launch.variables.contains_key(name));
        if !is_given {
            overrides.options.push(format!("--env={start}{value}"));
        }
    }
    let shares_network = pattern!(r"--net(work)?[= ]+host\b").is_match(&image.docker_args);
    let port = match origin {
        Some(origin) => origin.image.container_port,
        None if shares_network && takes_port(image) => settings.port.map_or_else(free_port, Ok)?,
        None => image.container_port,
    };
    let fill = |text: &str| text.replace(PORT_PLACEHOLDER, &port.to_string());
    let filled = Image {
        name: pulled.id.clone(),
        server_args: fill(&image.server_args),
        docker_args: fill(&image.docker_args),
        ..image.clone()
    };
    let address = SocketAddr::new(published_address(settings)?, port);
    if shares_network {
        ensure!(
            TcpStream::connect(address).is_err(),
            "something already listens at {address}; stop it, or put {PORT_PLACEHOLDER} in --server-args"
        );
    } else {
        let host = if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() };
        let outer = settings.port.map(|port| port.to_string()).unwrap_or_default();
        overrides.options.push(format!("--publish={host}:{outer}:{port}"));
    }

    let container = Container::start(&filled, &overrides)?.map_err(DidNotStart)?;
    let mut running = Running { container, last_polled: Instant::now(), log: Vec::new(), is_local: false };
    let ready = running.wait(address, shares_network, image.patience.startup_timeout, settings);
    let mut server = ready.inspect_err(|_| running.show_why(port))?;
    server.inspect_container(&running.container, &filled, port)?;
    running.is_local = server.processes.is_some();
    server.info.image = Some(pulled.used.clone());
    let command = format!("docker run {} IMAGE {}", image.docker_args, image.server_args);
    server.info.environment.insert("command".into(), redact::command(&command));
    server.settle_for(image.patience.settle_time.or(Some(SETTLE_TIME)));
    Ok(server.owning(running))
}

fn takes_port(image: &Image) -> bool {
    image.server_args.contains(PORT_PLACEHOLDER) || image.docker_args.contains(PORT_PLACEHOLDER)
}

/// The address of Docker's machine on which the port is published. It is loopback unless the user names another.
fn published_address(settings: &ServerSettings) -> Result<IpAddr> {
    let Some(host) = &settings.host else {
        ensure!(
            !docker::is_remote(),
            "DOCKER_HOST is another machine; give --host with the address of it on which to publish the server's port"
        );
        return Ok(Ipv4Addr::LOCALHOST.into());
    };
    let addresses = (host.as_str(), 0)
        .to_socket_addrs()
        .with_context(|| format!("cannot resolve {host}; correct --host"))?;
    let ip = addresses.map(|address| address.ip()).min();
    ip.with_context(|| format!("{host} has no address; correct --host"))
}

impl Running {
    fn wait(
        &mut self,
        mut address: SocketAddr,
        shares_network: bool,
        timeout: Duration,
        settings: &ServerSettings,
    ) -> Result<LiveServer> {
        if !shares_network {
            let inspected = self.container.inspect()?;
            let bindings =
                inspected["NetworkSettings"]["Ports"][format!("{}/tcp", address.port())].as_array();
            let ours =
                bindings.into_iter().flatten().find(|binding| binding["HostIp"] == address.ip().to_string());
            let Some(port) = ours.and_then(|binding| binding["HostPort"].as_str()?.parse().ok()) else {
                let unpublished =
                    "Docker published no port of its container; check the network in --docker-args";
                bail!(DidNotStart(self.ending()?.unwrap_or(unpublished.into())));
            };
            address.set_port(port);
        }
        let http = Some(Http::new(&address.to_string(), settings)?);
        LiveServer::when_ready(Starting { http, instance: Some((self, timeout)), settings })
    }

    fn ending(&self) -> Result<Option<String>> {
        let code = self.container.exit_code()?;
        Ok(code.map(|code| {
            format!("its container ended (exit status: {code}) before it answered; see its output above")
        }))
    }

    fn show_why(&self, port: u16) {
        if interrupt::requested() {
            return;
        }
        show_last_lines(&self.container.log());
        if self.container.exit_code().is_ok_and(|code| code.is_none()) {
            tell!(
                "In its container, the server must listen on 0.0.0.0 and on the --container-port, which is {port}"
            );
        }
    }
}

impl Instance for Running {
    fn started_at(&self) -> Instant {
        self.container.started
    }

    fn failure(&mut self) -> Result<Option<String>> {
        if self.last_polled.elapsed() < POLL_PERIOD {
            return Ok(None);
        }
        self.last_polled = Instant::now();
        self.ending()
    }

    fn log(&mut self) -> &[u8] {
        self.log = self.container.log();
        &self.log
    }

    fn meter(&self) -> Option<Box<dyn Meter>> {
        if self.is_local { None } else { Some(Box::new(ContainerMeter::open(&self.container.name)?)) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.container.remove() {
            leftovers::note(format!("the container {}", self.container.name));
        }
    }
}
