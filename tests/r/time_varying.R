# Follow-up split by survival::tmerge and survSplit, and person-time by pyears.
source("common.R")
library(survival)
d <- from_python("by_id(relapses())", "survival_data")

# tdc() is 1 from the start for a time at or before it, and stays 0 for a missing one.
merged <- tmerge(d, d, id = pid, died = event(dtime, death), relapsed = tdc(relapse),
                 recovered = tdc(relapse + 365), treated = tdc(treatment))
by_time <- survSplit(Surv(tstart, tstop, died) ~ ., merged, cut = c(730, 1826), episode = "span")
# Splitting on another scale is survSplit on that axis, and then a shift back.
on_scale <- function(data, zero, cuts, name) {
  data$zero <- zero
  data <- transform(data, tstart = tstart - zero, tstop = tstop - zero)
  data <- survSplit(Surv(tstart, tstop, died) ~ ., data, cut = cuts, episode = name, zero = -1e9)
  transform(data, tstart = tstart + zero, tstop = tstop + zero)
}
by_age <- on_scale(merged, -merged$age * 365.25, c(50, 60, 70) * 365.25, "band")
by_period <- on_scale(by_age, -as.numeric(as.Date(by_age$surgery)),
                      as.numeric(as.Date(c("1992-01-01", "1997-01-01"))), "era")
late <- tmerge(d, d, id = pid, tstart = dtime / 4, tstop = dtime, died = event(dtime, death),
               relapsed = tdc(relapse))

cox <- function(terms, data = merged, ...) {
  formula <- reformulate(c(terms, "strata(site)"), "Surv(tstart, tstop, died)")
  control <- coxph.control(1e-13, toler.chol = 1e-14)
  m <- do.call(coxph, list(formula, data, ..., control = control, model = TRUE))
  list(estimates = unname(coef(m)), errors = sqrt(diag(m$var)), likelihoods = m$loglik,
       tests = unname(c(m$wald.test, m$score, m$rscore)), events = m$nevent,
       concordance = unname(concordance(m, cluster = if (is.null(list(...)$cluster)) data$pid
                                        else list(...)$cluster)[c("concordance", "var")]),
       trends = unname(cox.zph(m, "identity")$table[, "chisq"]))
}
usual <- c("age", "nodes", "relapsed")
pyears_of <- function(formula, data) {
  found <- pyears(formula, data, scale = 1)
  list(events = as.vector(aperm(found$event)), time = as.vector(aperm(found$pyears)))
}
d$day <- as.numeric(as.Date(d$surgery))
eras <- c(-1e5, as.numeric(as.Date(c("1992-01-01", "1997-01-01"))), 1e5)
save_figures("time_varying",
  cases = list(
    "since" = cox(usual),
    "robust" = cox(usual, robust = TRUE, id = merged$pid),
    "cluster" = cox(usual, cluster = paste(merged$site, merged$family)),
    "sampling weights" = cox(usual, weights = merged$v, robust = TRUE, id = merged$pid),
    "from the start" = cox(c("age", "treated")),
    "a window" = cox(c("I(relapsed - recovered)", "recovered", "age:recovered")),
    "late entry" = cox(usual, late),
    "time bands" = cox(c("age", "nodes:factor(span)"), by_time),
    "age bands" = cox(c("nodes", "factor(band)"), by_age),
    "age strata" = cox(c("nodes", "relapsed", "strata(band)"), by_age),
    "periods" = cox(c("relapsed", "factor(band)", "factor(era)"), by_period)
  ),
  rates = list(
    since = pyears_of(Surv(tstop - tstart, died) ~ meno + relapsed, merged),
    time = pyears_of(Surv(dtime, death) ~ tcut(0 * dtime, c(0, 730, 1826, 1e5)), d),
    lexis = pyears_of(Surv(dtime, death) ~ tcut(day, eras) +
                        tcut(age * 365.25, c(0, 50, 60, 70, 200) * 365.25), d),
    years = pyears_of(Surv(dtime, death) ~ tcut(year * 365.25, c(0, 1992, 1997, 3000) * 365.25), d)
  )
)
