"""Each cell's rate through recent time, fitted to all of a model's predictions."""

from dataclasses import dataclass

import numpy as np

from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.nowcast.fit import LabelModel, complete_shares
from monitor.stats.nowcast.history import WEIGHT, DenseCounts
from monitor.stats.nowcast.observation import ObservationModel
from monitor.stats.nowcast.seasonality import fit_seasonality
from monitor.stats.nowcast.smoother import BlockCounts, smooth_rates
from monitor.stats.nowcast.volatility import Volatility, fit_volatility

# The ages at which blocks of prediction time start. The oldest block takes the rest.
_BLOCK_AGE_DAYS = np.array([0.25, 1, 2, 3, 4, 5, 6, 7, 9, 11, 14, 18, 23, 29, 36, 45, 60, 80])
_MAX_SMOOTHED_CELLS = 16  # with more, the rates are an exponentially weighted mean
_RATE_HALF_LIFE_HOURS = 7 * 24  # of that mean
_UNSMOOTHED_DAILY_VARIANCE = 0.1**2
_DOMINANT_SHARE = 0.9
DELAY_ERROR = 0.12  # the prior standard deviation of logit(cdf) around the fitted curve
_COMMON_DELAY_ERROR = 0.75  # the share of its variance that all cells have in common
_DELAY_ERROR_HOURS = 28 * 24  # the correlation of two such errors falls by e over this time


@dataclass(frozen=True)
class RateModel:
    """The class shares of each stratum by block of prediction time, and their uncertainty."""

    block_starts: Ints  # hours, ascending; the first block also covers earlier hours
    rates: Floats  # [class, stratum, block]: relative within a stratum
    seasonality: Floats  # [class, stratum, hour of the week]
    cdf_shift: Floats  # [class, stratum, block]: see `Posterior`
    covariance: Floats | None  # see `Posterior`; None if the rates were not smoothed
    daily_variance: Floats  # [class, stratum]: of a day's log rate around its block's

    def index_blocks(self, hours: Ints) -> Ints:
        return np.maximum(self.block_starts.searchsorted(hours, "right") - 1, 0)


def fit_rates(counts: DenseCounts, hours: Ints, observation: ObservationModel) -> RateModel:
    """Fit to the `counts` of consecutive `hours`, from which represented items were removed."""
    model, labels, prediction_counts = (
        observation.labels,
        counts.labels[WEIGHT],
        counts.predictions[WEIGHT],
    )
    coverage, cdf = get_observed_share(model, labels, prediction_counts, observation.get_cdf(hours))
    active = np.flatnonzero(prediction_counts.any(-1))
    if not 0 < len(active) * len(labels) <= _MAX_SMOOTHED_CELLS:
        return _average_rates(model, labels, prediction_counts * coverage * cdf, hours)

    items, weight = _complete_counts(model, labels, prediction_counts, coverage * cdf)
    seasonality = fit_seasonality(
        items * weight, prediction_counts.sum(0) * weight, hours, model.dispersion
    )
    exposure = prediction_counts.sum(0) * seasonality[..., hours % 168]
    volatility = _fit_daily_volatility(model, items, exposure, weight)
    starts = np.maximum(hours[-1] + 1 - (24 * _BLOCK_AGE_DAYS).astype(int), hours[0])
    starts = np.unique(np.append(starts, hours[0]))
    blocks = _sum_blocks(
        model, labels, prediction_counts, exposure, coverage, cdf, starts - hours[0]
    )

    # The search starts from the usual class shares, and each block's own share of each stratum.
    block_predictions = blocks.unlabelled + blocks.labels.sum(0)
    mean_share = prediction_counts.sum(-1, keepdims=True) / prediction_counts.sum()
    stratum_share = np.maximum(
        (block_predictions + mean_share) / (block_predictions.sum(0) + 1), 0.2 * mean_share
    )
    rates = model.class_shares[..., None] * stratum_share + TINY
    middles = (starts + blocks.days * 12).astype(int)
    log_variance = model.delays.get_log_variance(middles, observation.until)
    posterior = smooth_rates(
        blocks.select_strata(active),
        np.log(rates[:, active]),
        Volatility(*(part[:, active][:, :, active] for part in volatility)),
        _build_shift_covariance(
            blocks.cdf[:, active], log_variance[:, active], middles, ~model.is_ignorable[active]
        ),
    )
    shift, covariance = np.zeros_like(rates), np.zeros(rates.shape * 2)
    rates[:, active], shift[:, active] = np.exp(posterior.log_rates), posterior.cdf_shift
    index = [np.arange(len(rates)), active, np.arange(len(starts))]
    covariance[np.ix_(*index, *index)] = posterior.covariance
    daily_variance = np.einsum("css->cs", volatility.noise)
    return RateModel(starts, rates, seasonality, shift, covariance, daily_variance)


def get_observed_share(
    model: LabelModel, labels: Floats, prediction_counts: Floats, cdf: Floats
) -> tuple[Floats, Floats]:
    """Return each cell's coverage and cdf by step; their product is the share that has a label.

    Where the labels are a random sample, the share is counted, so a backlog does not bias it.
    """
    counted = np.clip(labels.sum(0) / np.maximum(prediction_counts, TINY), 0, 1)
    is_counted = model.is_ignorable[:, None]
    return np.where(is_counted, 1, model.coverage[..., None]), np.where(is_counted, counted, cdf)


def find_dominant_cells(model: LabelModel) -> Flags:
    """Return the cells that fill their stratum, and are labelled at a pace of their own.

    Their labels say nothing of the rare classes, and a job that closes such items late would read
    as a surge of those. So they are taken to be whatever the other classes leave.
    """
    return np.asarray((model.class_shares >= _DOMINANT_SHARE) & ~model.is_ignorable)


def _sum_blocks(
    model: LabelModel,
    labels: Floats,
    prediction_counts: Floats,
    exposure: Floats,
    coverage: Floats,
    cdf: Floats,
    starts: Ints,
) -> BlockCounts:
    def add(values: Floats) -> Floats:
        return np.add.reduceat(values, starts, axis=-1)

    is_read = (~find_dominant_cells(model) & (model.coverage > 0))[..., None]
    block_labels = add(labels) * is_read
    # In a stratum that is a random sample, all classes must have the very same observed share.
    weights = np.where(model.is_ignorable[:, None], prediction_counts, exposure)
    return BlockCounts(
        labels=block_labels,
        unlabelled=add(prediction_counts) - block_labels.sum(0),
        exposure=add(exposure),
        coverage=coverage * is_read,
        cdf=add(weights * cdf) / np.maximum(add(weights), TINY),
        dispersion=model.dispersion,
        days=np.diff(starts, append=prediction_counts.shape[-1]) / 24,
    )


def _complete_counts(
    model: LabelModel, labels: Floats, prediction_counts: Floats, observed: Floats
) -> tuple[Floats, Floats]:
    """Return each hour's items by class, and the share [class, stratum, hour] that was seen.

    Hours with less than half of their labels have the share 0.
    """
    is_rest = ((model.is_default & ~model.is_ignorable) | find_dominant_cells(model))[..., None]
    is_complete = (observed > 0.5 * model.coverage[..., None]) | model.is_ignorable[:, None]
    weight = np.where(is_complete, np.clip(observed, 0, 1), 0)
    items = labels / np.where(weight > 0, observed, np.inf)
    rest, rest_weight = (
        prediction_counts - (items * ~is_rest).sum(0),
        np.where(is_rest, 1, weight).min(0),
    )
    return np.where(is_rest, rest, items), np.where(is_rest, rest_weight, weight)


def _fit_daily_volatility(
    model: LabelModel, items: Floats, exposure: Floats, weight: Floats
) -> Volatility:
    def sum_days(values: Floats) -> Floats:
        days = values[..., values.shape[-1] % 24 :]
        return np.asarray(days.reshape(*days.shape[:2], days.shape[-1] // 24, 24).sum(-1))

    observed = np.maximum(sum_days(items * weight), 0) / model.dispersion[..., None] + 0.5
    seen, total = sum_days(exposure * weight), sum_days(exposure)
    is_usable = seen > 0.5 * total * np.where(model.is_default, 0, model.coverage).max(0)[:, None]
    return fit_volatility(np.log(observed / (seen + TINY)), 1 / observed, is_usable)


def _average_rates(model: LabelModel, labels: Floats, exposure: Floats, hours: Ints) -> RateModel:
    weights = np.exp2((hours - hours[-1]) / _RATE_HALF_LIFE_HOURS)
    labelled_shares = (np.maximum(labels @ weights, 0) + model.dispersion) / (
        exposure @ weights + model.dispersion / model.class_shares
    )
    is_dominant = find_dominant_cells(model) & ~model.is_default.any(0)
    shares = np.maximum(complete_shares(labelled_shares, model.is_default | is_dominant), TINY)[
        ..., None
    ]
    daily_variance = np.full(labelled_shares.shape, _UNSMOOTHED_DAILY_VARIANCE)
    return RateModel(
        hours[:1], shares, np.ones((*labelled_shares.shape, 168)), 0 * shares, None, daily_variance
    )


def _build_shift_covariance(
    cdf: Floats, log_variance: Floats, hours: Ints, is_modelled: Flags
) -> Floats:
    """Return the prior covariance of the errors of logit(`cdf`), flattened.

    It is the chain ladder's sampling covariance, plus a drift that is mostly common to all cells.
    """
    cell_count = cdf.shape[0] * cdf.shape[1]
    scale = 1 / np.maximum(1 - cdf, 0.05).reshape(cell_count, -1)
    variance = np.minimum(log_variance.reshape(cell_count, -1), 1)
    sampling = (
        np.minimum(variance[..., None], variance[:, None]) * scale[..., None] * scale[:, None]
    )
    drift = DELAY_ERROR**2 * np.exp(-np.abs(hours[:, None] - hours) / _DELAY_ERROR_HOURS)
    identity = np.eye(cell_count)[:, None, :, None]
    shared = _COMMON_DELAY_ERROR + (1 - _COMMON_DELAY_ERROR) * identity
    covariance = identity * sampling[:, :, None] + shared * drift[:, None]
    mask = np.broadcast_to(is_modelled[:, None], cdf.shape).ravel()
    return np.asarray(covariance.reshape(cdf.size, cdf.size) * np.outer(mask, mask))
