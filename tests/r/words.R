# R's model matrices and fixest's lags, for words.py.
suppressMessages({library(splines); library(fixest); library(jsonlite)})
setwd(commandArgs(TRUE)[1])
questions <- fromJSON("questions.json")
cars <- read.csv("cars.csv")
panel <- read.csv("panel.csv")

words <- lapply(questions$words, function(right) suppressWarnings({
  formula <- as.formula(paste("mpg ~", right))
  x <- model.matrix(formula, cars)
  list(names = colnames(x), matrix = unname(signif(x[seq(1, 32, by = 3), ], 14)), coef = unname(coef(lm(formula, cars))))
}))

lags <- lapply(questions$lags, function(formula) {
  fit <- feols(as.formula(formula), panel, panel.id = ~firm + year, notes = FALSE)
  plain <- ssc(K.adj = FALSE, G.adj = FALSE)
  list(n = nobs(fit), coef = unname(coef(fit)), std_error = as.vector(se(fit, vcov = "iid")),
       newey_west = as.vector(se(fit, vcov = NW(2), ssc = plain)))
})

versions <- list(R.version.string, paste("fixest", packageVersion("fixest")))
write_json(list(versions = versions, words = words, lags = lags), "answers.json", digits = NA, auto_unbox = TRUE, na = "null")
