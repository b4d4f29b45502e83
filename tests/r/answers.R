# R's answers for the models in models.py. Run through ask_r.py.
suppressMessages({ library(sandwich); library(lmtest); library(splines); library(jsonlite) })
folder <- commandArgs(trailingOnly = TRUE)[1]
questions <- read_json(file.path(folder, "questions.json"))
invisible(Sys.setlocale("LC_COLLATE", "C"))  # levels by code point
values <- function(x) I(as.numeric(x))
errors <- function(covariance) values(sqrt(diag(covariance)))

answer <- function(model, number) {
  data <- read.csv(file.path(folder, paste0(number, ".csv")))
  if ("date" %in% names(data)) data$date <- as.numeric(as.Date(data$date))
  # lineal learns knots and centres from the complete rows, so R is given only those.
  used <- intersect(all.vars(terms(as.formula(model$r), data = data)), names(data))
  data <- data[complete.cases(data[used]), ]
  w <- if (is.null(model$weights)) NULL else data[[model$weights]]
  fit_of <- function(formula) do.call(lm, list(as.formula(formula), data = data, weights = w))
  fit <- fit_of(model$r)
  s <- summary(fit)
  if (!is.null(fit$offset)) {  # R 4.2 counts the offset as explained; lineal does not
    target <- model.response(model.frame(fit)) - fit$offset
    s[c("r.squared", "adj.r.squared", "fstatistic")] <-
      summary(lm(target ~ model.matrix(fit)[, -1]))[c("r.squared", "adj.r.squared", "fstatistic")]
  }
  first <- 1:6
  out <- list(
    formula = model$formula, coef = values(coef(fit)), std_error = values(s$coefficients[, 2]),
    p_value = values(s$coefficients[, 4]), conf_low = values(na.omit(confint(fit, level = 0.9)[, 1])),
    covariance_with_last = values(tail(vcov(fit, complete = FALSE), 1)),
    n = nobs(fit), df_residual = fit$df.residual, sigma = s$sigma, r2 = s$r.squared, adj_r2 = s$adj.r.squared,
    statistic = if (is.null(s$fstatistic)) NA else s$fstatistic[[1]],
    log_likelihood = as.numeric(logLik(fit)), aic = AIC(fit), bic = BIC(fit),
    fitted = values(fitted(fit)[first]), leverage = values(hatvalues(fit)[first]),
    std_residual = values(rstandard(fit)[first]), student_residual = values(rstudent(fit)[first]),
    cooks_distance = values(cooks.distance(fit)[first]),
    anova = lapply(anova(fit)[c(1, 2, 5)], values), drop = lapply(drop1(fit, test = "F")[-1, c(1, 2, 6)], values),
    HC0 = errors(vcovHC(fit, "HC0")), HC1 = errors(vcovHC(fit, "HC1"))
  )
  if (max(hatvalues(fit)) < 1 - 1e-9) {
    out$HC2 <- errors(vcovHC(fit, "HC2"))
    out$HC3 <- errors(vcovHC(fit, "HC3"))
  }
  if (is.null(model$new)) {
    rows <- data[first, ]
    out$confidence <- values(suppressWarnings(predict(fit, rows, interval = "confidence"))[, "upr"])
    out$prediction <- values(suppressWarnings(
      predict(fit, rows, interval = "prediction", level = 0.8, weights = if (is.null(w)) 1 else w[first])
    )[, "lwr"])
  }
  full_rank <- !anyNA(coef(fit))
  with_intercept <- attr(terms(fit), "intercept") == 1
  if (full_rank && with_intercept && length(labels(terms(fit))) > 1)
    out$vif <- values(as.matrix(suppressMessages(car::vif(fit)))[, 1])
  if (full_rank && with_intercept && is.null(w) && is.null(fit$offset) && fit$rank > 1) {
    e <- residuals(fit)
    moment <- function(k) mean((e - mean(e))^k)
    jarque_bera <- length(e) / 6 * (moment(3)^2 / moment(2)^3 + (moment(4) / moment(2)^2 - 3)^2 / 4)
    out$diagnostics <- values(c(dwtest(fit, exact = FALSE)$statistic, bptest(fit)$statistic, jarque_bera))
    slopes <- diag(fit$rank)[-1, , drop = FALSE]
    # R gives up on this where the columns differ greatly in scale.
    out$robust_statistic <- tryCatch(car::linearHypothesis(fit, slopes, vcov. = vcovHC(fit, "HC1"))$F[2], error = function(e) NULL)
  }
  if (!is.null(model$lags)) out$HAC <- errors(NeweyWest(fit, lag = model$lags, prewhite = FALSE, adjust = FALSE))
  if (!is.null(model$cluster))
    out$clustered <- suppressWarnings(errors(vcovCL(fit, cluster = data[unlist(model$cluster)])))
  if (!is.null(model$within)) out$nested <- values(anova(fit_of(model$within), fit)[2, c("Df", "F", "Pr(>F)")])
  out
}

crossed <- read.csv(file.path(folder, "crossed.csv"))
write_json(list(
  versions = paste(R.version.string, "with sandwich", packageVersion("sandwich")),
  models = Map(answer, questions$models, seq_along(questions$models)),
  formulas = lapply(questions$formulas, function(formula) {
    estimates <- coef(lm(as.formula(formula), crossed))
    list(formula = formula, names = I(names(estimates)), coef = values(signif(estimates, 10)))
  })
), file.path(folder, "answers.json"), auto_unbox = TRUE, digits = I(14), na = "null")
