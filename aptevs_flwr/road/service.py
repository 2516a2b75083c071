"""The road service: says who is connected, and what a set of grants will cost."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

import numpy as np

from aptevs_flwr.road import link, reference, views
from aptevs_flwr.road.cells import HORIZON_S, NO_EDGE
from aptevs_flwr.road.channels.blocks import in_whole_blocks
from aptevs_flwr.road.channels.propagation import Radio
from aptevs_flwr.road.channels.shannon import Shannon
from aptevs_flwr.road.channels.transfer import Air, Transfer, at_the_slowest, transfer
from aptevs_flwr.road.fleet import (
    Equipment,
    charged_samples,
    configured_steps,
    equipment,
    mean_cpu_hz,
)
from aptevs_flwr.road.layout import built_channel, fleet_size, lay_out, names_of, tracks_of
from aptevs_flwr.road.views import NOBODY, Charges, Grants, RoadFacts, Senders, Sent, Vehicles
from aptevs_flwr.settings.learning import FEWEST_SAMPLES
from aptevs_flwr.settings.schema import Settings
from aptevs_flwr.support.errors import InputError, blame

_JUST_AFTER_S = 1e-6
_LONGEST_S = 1e10
_COMPUTE_KEYS = "fleet.cpu_hz and model.cycles_per_sample"
_RADIO_KEYS = (
    "model.bits, channel.noise_dbm_hz and channel.block_hz, or set channel.upload_deadline_s"
)


class RoadAccess(Protocol):
    """The service as the cloud uses it, in its own process or over HTTP."""

    def facts(self) -> RoadFacts:
        """What stays fixed during the run."""

    def connected(self, edges: Sequence[int], time_s: float) -> Vehicles:
        """The vehicles in these edges' cells at this time."""

    def charge(
        self, edges: Sequence[int], grants: Grants, time_s: float, slot: int, others: Senders
    ) -> Charges:
        """The time and the energy of fits that start now, while `others` are on the air."""

    def send(
        self, edges: Sequence[int], senders: Senders, bits: np.ndarray, others: Senders
    ) -> Sent:
        """How uploads of so many bits end, while `others` are on the air."""

    def may_return(self, vehicles: np.ndarray, time_s: float) -> np.ndarray:
        """For each vehicle, whether it can be on the road at this time or later."""

    def names(self, vehicles: np.ndarray) -> list[str]:
        """As the tables show these vehicles' numbers."""


def _check_duration(duration_s: Any, what: str, keys: str) -> None:
    if not np.all(duration_s <= _LONGEST_S):
        raise InputError(
            f"{what} would take {np.max(duration_s):.2g} s, and the limit is {_LONGEST_S:.0g} s;"
            f" check {keys}"
        )


class RoadService(RoadAccess):
    """It keeps no state. `settings.model` must hold the model's bits and cycles per sample."""

    def __init__(self, settings: Settings) -> None:
        assert settings.model.bits and settings.model.cycles_per_sample
        self.settings = settings
        self.bits = settings.model.bits
        self.cycles_per_sample = settings.model.cycles_per_sample
        self.traffic, self.cells, self.duration_s = lay_out(settings)
        self.radio = Radio(settings.channel, settings.seed)
        self.channel = built_channel(settings, self.cells, settings.seed)
        self._tracks = tracks_of(settings) if settings.task.name == "trajectory" else None
        self._lacks_data = 0 in (settings.fleet.sizes or ())
        self._framing = 1 + settings.channel.protocol_overhead
        typical = np.array(settings.fleet.samples)
        cycles = self._cycles(typical, configured_steps(settings.train, typical))
        self.idle_s = float(cycles / mean_cpu_hz(settings.fleet))
        if self._tracks:  # no sample is added any sooner
            self.idle_s = max(self.idle_s, self._tracks.shape.step_s)

    def _cycles(self, samples: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return self.cycles_per_sample * charged_samples(self.settings.train, samples, steps)

    def _equipment(self, vehicles: np.ndarray, time_s: float) -> Equipment:
        found = equipment(self.settings.fleet, self.settings.seed, vehicles)
        return found._replace(
            samples=self._tracks.held(vehicles, time_s) if self._tracks else found.samples,
            power_w=np.minimum(found.power_w, self.channel.most_power_w),
        )

    def may_return(self, vehicles: np.ndarray, time_s: float) -> np.ndarray:
        return self.traffic.may_return(vehicles, time_s)

    def names(self, vehicles: np.ndarray) -> list[str]:
        return names_of(vehicles, self.traffic, self.settings.fleet.names)

    def _mask(self, edges: Sequence[int]) -> np.ndarray:
        """Which edges are scheduled; NO_EDGE indexes the extra False at the end."""
        mask = np.zeros(len(self.cells.sites_m) + 1, bool)
        mask[list(edges)] = True
        return mask

    def connected(self, edges: Sequence[int], time_s: float) -> Vehicles:
        """The vehicles in the cells of these edges."""
        cells = self.cells
        scheduled = self._mask(edges)
        vehicle = self.traffic.present(time_s)
        if self._tracks:
            vehicle = vehicle[self._tracks.held(vehicle, time_s) >= FEWEST_SAMPLES]
        if self._lacks_data:
            vehicle = vehicle[self._equipment(vehicle, time_s).samples > 0]
        motion = self.traffic.motion(vehicle, time_s)
        edge = cells.covering(motion.xy_m)
        rows = np.argsort(edge, kind="stable")
        rows = rows[scheduled[edge[rows]]]
        vehicle = vehicle[rows]
        edge = edge[rows]
        xy = motion.xy_m[rows]
        velocity = motion.velocity_mps[rows]

        speed_mps = np.hypot(*velocity.T)
        time_left_s = self._time_in_cell_s(xy, velocity, edge)
        crossing_s = time_left_s + self._time_in_cell_s(xy, -velocity, edge)
        crossing_m = np.multiply(crossing_s, speed_mps, np.zeros(len(xy)), where=speed_mps > 0)
        time_left_s = time_left_s.clip(max=HORIZON_S)
        following = cells.covering(xy + velocity * (time_left_s[:, None] + _JUST_AFTER_S))
        next_edge = np.where(following == edge, NO_EDGE, following)
        if self.settings.road.handover == "relay":
            further_s = self._time_in_cell_s(xy, velocity, following).clip(time_left_s, HORIZON_S)
            time_left_s = np.where(scheduled[following], further_s, time_left_s)
        samples, cpu_hz, power_w, capacitance, setup_cycles = self._equipment(vehicle, time_s)
        gain = 10 ** (-self.radio.mean_loss_db(cells.distance_m(xy, edge)) / 10)
        steps = configured_steps(self.settings.train, samples)
        cycles = self._cycles(samples, steps) + setup_cycles
        return Vehicles(
            vehicle=vehicle,
            edge=edge,
            speed_mps=speed_mps,
            time_left_s=time_left_s,
            snr_hz=power_w * gain / self.radio.noise_w_hz,
            power_w=power_w,
            compute_s=link.compute_s(cycles, cpu_hz),
            compute_j=link.compute_j(cycles, cpu_hz, capacitance),
            samples=samples,
            zone=cells.nearest(motion.entry_xy_m[rows]),
            crossing_m=crossing_m,
            x_m=xy[:, 0],
            y_m=xy[:, 1],
            heading_rad=np.arctan2(velocity[:, 1], velocity[:, 0]),
            next_edge=next_edge,
            steps=steps,
            setup_s=link.compute_s(setup_cycles, cpu_hz),
        )

    def _time_in_cell_s(self, xy: np.ndarray, velocity: np.ndarray, edge: np.ndarray) -> np.ndarray:
        on_road_s = self.traffic.time_on_road_s(xy, velocity)
        return np.minimum(self.cells.time_to_leave_s(xy, velocity, edge), on_road_s)

    def charge(
        self,
        edges: Sequence[int],
        grants: Grants,
        time_s: float,
        slot: int,
        others: Senders = NOBODY,
    ) -> Charges:
        """For grants that start at this time, beside `others`. `slot` names their random draws."""
        fleet = self.settings.fleet
        air = self._air(edges)
        zeros = np.zeros(len(grants))
        samples, cpu_hz, full_w, capacitance, setup_cycles = self._equipment(grants.vehicle, time_s)
        senders = Senders(
            vehicle=grants.vehicle,
            edge=grants.edge,
            power_w=grants.power_w,
            power_share=grants.power_w / full_w,
            bandwidth_hz=grants.bandwidth_hz,
            start_s=time_s + zeros,
            sending_s=zeros,
            cycle_s=zeros,
            slot=np.full(len(grants), slot),
        )
        download = self._download(air, senders, grants.download_bits * self._framing)
        has_model = download.unsent_bits == 0
        cycles = (self._cycles(samples, grants.steps) + setup_cycles) * has_model
        cpu_hz = cpu_hz * grants.cpu_share
        compute_s = link.compute_s(cycles, cpu_hz)
        _check_duration(compute_s, "training", _COMPUTE_KEYS)
        senders = replace(senders, start_s=time_s + download.duration_s + compute_s)
        sent = self.send(edges, senders, grants.upload_bits * has_model, others)
        # A vehicle that trains for long has driven far away before it sends.
        is_slow = compute_s.max(initial=0) > HORIZON_S
        _check_duration(sent.upload_s, "an upload", _COMPUTE_KEYS if is_slow else _RADIO_KEYS)
        start = self.traffic.motion(grants.vehicle, time_s)
        compute_j = link.compute_j(cycles, cpu_hz, capacitance)
        receive_j = fleet.receive_w * download.duration_s
        return Charges(
            vehicle=np.array(self.names(grants.vehicle), str),
            samples=samples,
            download_s=download.duration_s,
            compute_s=compute_s,
            upload_s=sent.upload_s,
            energy_j=receive_j + compute_j + sent.power_w * sent.upload_s,
            outcome=np.where(has_model, sent.outcome, views.LATE),
            x_m=start.xy_m[:, 0],
            y_m=start.xy_m[:, 1],
            snr_db=sent.snr_db,
            cpu_hz=cpu_hz,
            power_w=sent.power_w,
            bits=sent.bits,
        )

    def send(
        self, edges: Sequence[int], senders: Senders, bits: np.ndarray, others: Senders
    ) -> Sent:
        """Plays these uploads side by side, each from its own start, beside `others`."""
        air = self._air(edges)
        upload_s, unsent_bits, snr_db, power_w = self._upload(
            air, senders, bits * self._framing, others
        )
        end = self.traffic.motion(senders.vehicle, senders.start_s + upload_s.clip(max=_LONGEST_S))
        last_edge = self.cells.covering(end.xy_m)
        endings = {
            views.LATE: unsent_bits > 0,
            views.LEFT: ~air.scheduled[last_edge],
            views.TRIP_ENDED: ~end.present,
            views.RELAYED if air.relays else views.HANDOVER: last_edge != senders.edge,
        }
        outcome = np.select(list(endings.values()), list(endings), views.DELIVERED)
        return Sent(
            upload_s=upload_s,
            power_w=power_w,
            bits=(bits - unsent_bits / self._framing).clip(0),
            snr_db=snr_db,
            outcome=outcome,
        )

    def _air(self, edges: Sequence[int]) -> Air:
        relays = self.settings.road.handover == "relay"
        return Air(self.traffic, self.cells, self._mask(edges), relays)

    def _download(self, air: Air, senders: Senders, bits: np.ndarray) -> Transfer:
        channel = self.channel
        zeros = np.zeros(len(senders))
        if not channel.downlink:
            return Transfer(zeros, zeros, zeros, zeros)
        rates: Any = channel.download_rates
        if channel.cell_band.multicast:
            pooled_hz = np.bincount(senders.edge, senders.bandwidth_hz)[senders.edge]
            senders = replace(senders, bandwidth_hz=pooled_hz)
            rates = at_the_slowest(rates)
        with blame("channel"):
            return transfer(channel, rates, air, senders, bits, NOBODY)

    def _upload(self, air: Air, senders: Senders, bits: np.ndarray, others: Senders) -> Transfer:
        channel = self.channel
        with blame("channel"), np.errstate(divide="ignore", over="ignore"):
            if isinstance(channel, Shannon):
                return channel.upload(air, senders, bits)
            others = others if channel.interference else NOBODY
            return transfer(channel, channel.upload_rates, air, senders, bits, others)

    def facts(self) -> RoadFacts:
        road = self.settings.road
        backhaul_s = self.bits / road.backhaul_bps
        _check_duration(backhaul_s, "the backhaul", "model.bits and road.backhaul_bps")
        backhaul_j = road.backhaul_power_w * backhaul_s
        self._check_download_can_end()
        reference.check_reach(self.settings, RoadService)
        sites_m = self.cells.sites_m
        of_sites = [road.sites_reading] if road.sites_reading else []
        evenly_spaced = self.settings.traffic.kind != "trace" and not road.sites
        return RoadFacts(
            sites_m=sites_m,
            spacing_m=road.spacing_m if evenly_spaced else self.cells.spacing_m,
            _reference=cache(self.reference),
            backhaul_s=backhaul_s,
            backhaul_j=backhaul_j,
            duration_s=self.duration_s,
            notes=(*getattr(self.traffic, "notes", ()), *of_sites, *self.channel.notes),
            idle_s=self.idle_s,
            interference=self.channel.interference,
            fleet_size=fleet_size(self.traffic),
        )

    def reference(self) -> tuple[float, float]:
        """The delay and the energy of the reference round."""
        road = self.settings.road
        (delay_s, energy_j) = reference.of(self.settings, RoadService)
        backhaul_s = self.bits / road.backhaul_bps
        backhaul_j = road.backhaul_power_w * backhaul_s
        return delay_s + backhaul_s, energy_j + len(self.cells.sites_m) * backhaul_j

    def _check_download_can_end(self) -> None:
        channel = self.channel
        deadline_s = self.settings.channel.upload_deadline_s or 0
        most_bits = deadline_s * channel.cell_band.hz * channel.most_bps_per_hz
        if channel.downlink and self.bits > most_bits:
            raise InputError(
                f"no vehicle can download {self.bits:.3g} bits within channel.upload_deadline_s="
                f"{deadline_s:g}, even with its edge's whole band; check model.bits"
            )

    def even_grants(self, found: Vehicles) -> Grants:
        """The paper's: an equal share of the band, and all else in full."""
        band = self.channel.cell_band
        ones = np.ones(len(found))
        band_hz = band.hz / np.bincount(found.edge)[found.edge]
        if band.block_hz and len(found):
            band_hz = in_whole_blocks(band_hz, found.edge, band.block_hz)
        return Grants(
            vehicle=found.vehicle,
            edge=found.edge,
            bandwidth_hz=band_hz,
            cpu_share=ones,
            power_w=found.power_w,
            steps=found.steps,
            upload_bits=self.bits * ones,
            download_bits=self.bits * ones,
        )
