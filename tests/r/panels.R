# Fits the models of panels.py with fixest, and writes a line of answers for each.
suppressMessages({library(fixest); library(jsonlite)})
paths <- commandArgs(TRUE)
answer <- function(asked) {
  data <- read.csv(asked$path, na.strings = "")
  if (!is.null(asked$options$where)) data <- data[eval(parse(text = asked$options$where), data), ]
  weights <- if (!is.null(asked$options$weights)) data[[asked$options$weights]]
  # Dropping singletons leaves that graph disconnected, which fixest has to be told to allow for.
  exact <- grepl("nr + hours", asked$formula, fixed = TRUE)
  fit <- feols(as.formula(asked$formula), data, weights = weights, vcov = eval(parse(text = asked$errors)),
               ssc = ssc(K.exact = exact), fixef.tol = 1e-11, fixef.iter = 1e6, notes = FALSE)
  table <- coeftable(fit)
  found <- list(terms = I(rownames(table)), coef = I(table[, 1]), std_error = I(table[, 2]), p_value = I(table[, 4]),
                n = nobs(fit), rss = fit$ssr)
  shares <- c("r2", if (!exact) "ar2", if (!is.null(fit$fixef_id)) "wr2")
  if (!isTRUE(fit$is_iv)) return(c(found, as.list(r2(fit, shares))))
  tests <- function(fit, type, field) {
    values <- as.numeric(unlist(lapply(fitstat(fit, type), function(test) if (is.list(test)) test[[field]])))
    I(values[!is.na(values)])
  }
  # With clusters, fixest's classical tests would leave the nested levels out of their degrees of freedom.
  plain <- update(fit, vcov = "iid")
  c(found, list(first_stage_f = tests(plain, "ivf1", "stat"), first_stage_p = tests(plain, "ivf1", "p"),
                wald = tests(fit, "ivwald1", "stat"), wu_hausman = tests(plain, "wh", "stat"),
                wu_hausman_p = tests(plain, "wh", "p"), sargan = tests(plain, "sargan", "stat")))
}
answers <- lapply(fromJSON(paths[1], simplifyVector = FALSE), answer)
lines <- paste0(sapply(names(answers), toJSON, auto_unbox = TRUE), ": ", sapply(answers, toJSON, auto_unbox = TRUE, digits = 14))
version <- paste0('"fixest": "', packageVersion("fixest"), '"')
writeLines(c("{", paste(c(version, lines), collapse = ",\n"), "}"), paths[2])
