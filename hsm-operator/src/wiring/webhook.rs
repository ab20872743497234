//! The webhook's route.

use axum::{
    Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::post,
};
use hsm_k8s::{ADMISSION_PATH, review_admission};

use super::metrics::Metrics;

/// A review holds an object twice, and the API server takes one of up to 3 MiB.
const REVIEW_BYTES: usize = 7 << 20;

pub(super) fn routes(namespace: &str, metrics: &Metrics) -> Router {
    let (namespace, metrics) = (namespace.to_owned(), metrics.clone());
    let answer = async move |body: Bytes| {
        let review =
            serde_json::from_slice(&body).ok().and_then(|it| review_admission(&it, &namespace));
        let review = review.ok_or((StatusCode::BAD_REQUEST, "send an AdmissionReview\n"))?;
        metrics.count_review(review["response"]["allowed"] == true);
        Ok::<_, (StatusCode, &str)>(([(CONTENT_TYPE, "application/json")], review.to_string()))
    };
    Router::new().route(ADMISSION_PATH, post(answer)).layer(DefaultBodyLimit::max(REVIEW_BYTES))
}
