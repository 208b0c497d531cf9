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
# The model `through_the_heart` of simulations/nafld, joined by hand.
heart <- subset(nafld3, event %in% c("MI", "heart failure", "afib", "ang/isc", "cardiac arrest"))
before <- subset(nafld3, days <= 0)
people <- subset(nafld1, age >= 30 & !id %in% heart$id[heart$days <= 0])
people$site <- cut(ifelse(is.na(people$case.id), people$id, people$case.id) %% 20, c(-1, 11, 17, 20))
people$liver <- people$id %in% before$id[before$event == "nafld"]
metabolic <- before$id[before$event %in% c("diabetes", "htn", "dyslipidemia")]
people$burden <- factor(pmin(table(factor(metabolic, people$id)), 2))
people <- tmerge(people, people, id = id, died = event(futime, status))
people <- tmerge(people, subset(heart, id %in% people$id), id = id, onset = tdc(days))
liver <- coxph(Surv(tstart, tstop, died) ~ liver + male + burden + I(age / 10) + onset + strata(site),
               people)
save_figures("time_varying",
  nafld = unname(coef(liver)),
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
