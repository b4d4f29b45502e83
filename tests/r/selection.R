# The best subsets of leaps, and the models that step ends at, for selection.py.
suppressMessages({library(leaps); library(jsonlite)})
setwd(commandArgs(TRUE)[1])
questions <- fromJSON("questions.json", simplifyVector = FALSE)

full_fit <- function(question) {
  rows <- na.omit(read.csv(paste0(question$table, ".csv")))
  weights <- if (nzchar(question$weights)) rows[[question$weights]]
  do.call(lm, list(as.formula(question$formula), data = rows, weights = weights))
}

subsets <- lapply(questions$subsets, function(question) {
  full <- full_fit(question)
  x <- model.matrix(full)
  x <- x[, attr(x, "assign") > 0]
  labels <- attr(terms(full), "term.labels")
  weights <- if (is.null(weights(full))) rep(1, nrow(x)) else weights(full)
  found <- summary(regsubsets(x, model.response(model.frame(full)), weights = weights, nvmax = ncol(x),
                              intercept = attr(terms(full), "intercept") == 1))
  list(terms = lapply(seq_along(labels), function(size) I(labels[found$which[size, colnames(x)]])), rss = found$rss)
})

steps <- lapply(questions$steps, function(question) {
  full <- full_fit(question)
  lapply(c(aic = 2, bic = log(nobs(full))), function(k) {
    last <- step(full, direction = "both", k = k, trace = 0)
    list(terms = I(attr(terms(last), "term.labels")), n = nobs(last), rss = deviance(last), criterion = AIC(last, k = k))
  })
})

versions <- list(R.version.string, paste("leaps", packageVersion("leaps")))
write_json(list(versions = versions, subsets = subsets, steps = steps), "answers.json", digits = NA, auto_unbox = TRUE)
