# glm, MASS::rlm and quantreg::rq on each model of losses.py, run to convergence.
suppressMessages({library(splines); library(MASS); library(quantreg); library(sandwich); library(jsonlite)})
setwd(commandArgs(TRUE)[1])
invisible(Sys.setlocale("LC_COLLATE", "C"))
questions <- fromJSON("questions.json", simplifyVector = FALSE)
errors <- function(v) I(unname(sqrt(diag(v))))
first <- function(values) I(unname(head(values, 20)))

by_likelihood <- function(q, formula, d) {
  # glm's errors come from the step before its last, so it starts again from its own answer.
  fitted <- function(formula, start = NULL) do.call(glm, list(formula, q$family, d, weights = quote(w), start = start, control = list(epsilon = 1e-12, maxit = 100)))
  start <- coef(fitted(formula))
  m <- fitted(formula, ifelse(is.na(start), 0, start))
  found <- list(
    estimate = I(unname(coef(m))), std_error = errors(vcov(m, complete = FALSE)), deviance = deviance(m),
    null_deviance = m$null.deviance, log_likelihood = as.numeric(logLik(m)), aic = AIC(m),
    pearson = sum(residuals(m, "pearson")^2), HC0 = errors(vcovHC(m, "HC0")), HC3 = errors(vcovHC(m, "HC3")),
    fitted = first(m$fitted.values), deviance_residual = first(residuals(m)), pearson_residual = first(residuals(m, "pearson"))
  )
  if (!is.null(q$cluster)) found$clustered <- errors(vcovCL(m, d[[q$cluster]], type = "HC0"))
  found
}

by_huber <- function(q, formula, d) {
  m <- do.call(rlm, list(formula, d, weights = quote(w), acc = 1e-14, maxit = 5000))
  list(estimate = I(unname(coef(m))), std_error = I(unname(coef(summary(m))[, 2])), scale = m$s, row_weight = first(m$w))
}

by_quantile <- function(q, formula, d) {
  m <- do.call(rq, c(list(formula, q$quantile, d), if (!is.null(q$weights)) list(weights = quote(w))))
  r <- model.response(model.frame(formula, d)) - model.matrix(formula, d) %*% coef(m)
  found <- list(objective = sum(d$w * r * (q$quantile - (r < 0))))
  if (is.null(q$weights)) found$aic <- as.numeric(AIC(m))
  if (is.null(q$ties)) found <- c(found, list(estimate = I(unname(coef(m))), std_error = I(unname(coef(summary(m, se = "nid"))[, 2]))))
  found
}

answer <- function(q, number) {
  d <- read.csv(paste0(number, ".csv"), stringsAsFactors = TRUE)
  d$w <- if (is.null(q$weights)) 1 else d[[q$weights]]
  fit <- if (!is.null(q$family)) by_likelihood else if (!is.null(q$loss)) by_huber else by_quantile
  c(list(formula = q$formula), fit(q, as.formula(q$formula), d))
}

models <- suppressWarnings(Map(answer, questions, seq_along(questions)))
versions <- c(R.version.string, sapply(c("MASS", "quantreg", "sandwich"), function(p) paste(p, packageVersion(p))))
write_json(list(versions = unname(versions), models = models), "answers.json", digits = 13, auto_unbox = TRUE, na = "null")
