# emmeans, marginaleffects and car on each model of meaning.py.
suppressMessages({library(splines); library(emmeans); library(marginaleffects); library(car); library(sandwich); library(jsonlite)})
setwd(commandArgs(TRUE)[1])
invisible(Sys.setlocale("LC_COLLATE", "C"))
emm_options(msg.interaction = FALSE, msg.nesting = FALSE)
questions <- fromJSON("questions.json", simplifyVector = FALSE)

answer <- function(q, number) {
  formula <- as.formula(q$formula)
  d <- read.csv(paste0(number, ".csv"), stringsAsFactors = TRUE)
  d <- droplevels(d[complete.cases(d[all.vars(formula)]), ])
  d$w <- if (is.null(q$weights)) 1 else d[[q$weights]]
  fitted <- function() do.call(lm, list(formula, d, weights = quote(w)))
  covariance <- function(m) {
    if (!is.null(q$cluster)) vcovCL(m, d[[q$cluster]]) else if (!is.null(q$cov)) vcovHC(m, q$cov) else NULL
  }
  tested <- function(m, type) {
    table <- if (is.null(covariance(m))) Anova(m, type = type) else Anova(m, type = type, vcov. = covariance(m))
    table <- table[!rownames(table) %in% c("(Intercept)", "Residuals"), ]
    list(df = I(table$Df), statistic = I(table[[grep("^F", names(table))]]))
  }
  m <- fitted()
  v <- if (is.null(covariance(m))) vcov(m, complete = FALSE) else covariance(m)
  df <- if (is.null(q$cluster)) df.residual(m) else length(unique(d[[q$cluster]])) - 1
  found <- list(formula = q$formula, II = tested(m, 2))
  if (!is.null(q$factor)) {
    grid <- emmeans(m, q$factor, by = q$by, at = as.list(q$at), vcov. = v, df = df, data = d, nesting = NULL, cov.keep = character(0))
    own <- summary(grid)
    found$means <- list(estimate = own$emmean, std_error = own$SE, conf_low = own$lower.CL)
    own <- summary(pairs(grid), infer = TRUE)
    found$pairs <- list(estimate = I(own$estimate), std_error = I(own$SE), p_value = I(own$p.value), conf_low = I(own$lower.CL))
  }
  if (is.null(q$empty)) {
    own <- avg_slopes(m, newdata = d, vcov = v, variables = all.vars(formula[[3]]), numderiv = "richardson")
    found$effects <- list(variable = I(own$term), contrast = I(own$contrast), estimate = I(own$estimate), std_error = I(own$std.error))
    before <- options(contrasts = c("contr.sum", "contr.poly"))
    found$III <- tested(fitted(), 3)
    options(before)
  }
  found
}

models <- suppressWarnings(suppressMessages(Map(answer, questions, seq_along(questions))))
versions <- c(R.version.string, sapply(c("emmeans", "marginaleffects", "car"), function(p) paste(p, packageVersion(p))))
write_json(list(versions = unname(versions), models = models), "answers.json", digits = 13, auto_unbox = TRUE, na = "null")
